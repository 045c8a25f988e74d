"""What a checkpoint says about its tree and its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from bilt_mm.errors import CheckpointError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.models.heads.tree_head import TREE_KEY, unpack_tree
from bilt_mm.stored_state import current_version, upgraded, versioned

FORMAT_VERSION = current_version("checkpoint")
META_KEY = "bilt_mm"


def outputs_record(tree: Hierarchy, output_leaves: Sequence[int]) -> dict[str, Any]:
    """The entry of a checkpoint's ``meta`` for a head that does not store a tree itself."""
    return versioned("checkpoint", hierarchy=tree.to_dict(), output_leaves=list(output_leaves))


def stored_record(checkpoint: Mapping[str, Any], key: str, kind: str) -> dict[str, Any]:
    """An entry of a checkpoint's ``meta``, in today's form of the format ``kind``; empty if there is none."""
    stored = (checkpoint.get("meta") or {}).get(key)
    return upgraded(kind, stored, CheckpointError) if stored else {}


def stored_outputs(checkpoint: Mapping[str, Any]) -> Labels:
    """What a checkpoint's outputs mean: leaves of its tree if it has one, else at most their names."""
    packed = checkpoint.get("state_dict", checkpoint).get(f"head.{TREE_KEY}")
    if packed is not None:
        tree = unpack_tree(packed)
        return Labels(tuple(tree.classes), tree=tree, nodes=range(tree.num_classes))
    meta = checkpoint.get("meta") or {}
    # Checkpoints from before MMEngine list their classes in CLASSES.
    named = Labels.from_metainfo(meta.get("dataset_meta") or {"classes": meta.get("CLASSES")}).as_outputs()
    if META_KEY not in meta:
        return named
    record = upgraded("checkpoint", meta[META_KEY], CheckpointError)
    return Labels(named.names, tree=Hierarchy.from_dict(record["hierarchy"]), nodes=record["output_leaves"])
