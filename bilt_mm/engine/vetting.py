"""Making sure that building a checkpoint's own config imports, evaluates and downloads nothing."""

import sys
from collections.abc import Iterator
from typing import Any

from mmengine.registry import Registry

from bilt_mm.engine.config_text import NAME_A_CONFIG, is_plain
from bilt_mm.engine.lookup import sections
from bilt_mm.errors import CheckpointError

# These fetch their architecture from a hub, and can be told to run the code that they find there.
_FETCHING_MODULES = ("mmpretrain.models.classifiers.hugging_face", "mmpretrain.models.multimodal")


def vet(config: Any, registry: Registry) -> None:
    """Refuse a part of a stored config unless it is plain data that names only what ``registry`` has.

    Each ``type`` is rewritten in place to what was found, since MMEngine imports names it does not know.
    """
    if not is_plain(config):
        raise CheckpointError(f"The checkpoint's config holds more than plain data. {NAME_A_CONFIG}")
    for section in list(sections(config)):
        section.pop("_scope_", None)
        if "type" in section:
            section["type"] = _registered(str(section["type"]), registry)
        # TIMMBackbone looks this up in the same way.
        if isinstance(section.get("norm_layer"), str):
            _registered(section["norm_layer"], registry)
        # MMPretrain passes a torchvision transform's dtype to eval(), and timm downloads "hf-hub:..." names.
        if not str(section.get("dtype")).isidentifier() or ":" in str(section.get("model_name")):
            raise CheckpointError(f"The checkpoint's config would run or download something. {NAME_A_CONFIG}")


def _registered(name: str, registry: Registry) -> Any:
    prefix, _, bare = name.rpartition(".")
    chain = list(_with_parents(registry))
    if prefix in ("", registry.scope):
        resolved: Any = bare
        kind = next((link.module_dict[bare] for link in chain if bare in link.module_dict), None)
    elif prefix == chain[-1].scope:
        resolved, kind = name, chain[-1].module_dict.get(bare)
    else:
        # A pure-Python config stores each class as module.name.
        found = getattr(sys.modules.get(prefix), "__dict__", {}).get(bare)
        is_registered = any(found is known for link in chain for known in link.module_dict.values())
        resolved = kind = found if is_registered else None
    if kind is None:
        raise CheckpointError(
            f"The checkpoint's config names {name!r}, which is part of neither MMPretrain nor bilt_mm, and "
            f"nothing is imported on a checkpoint's word. {NAME_A_CONFIG}"
        )
    if getattr(kind, "__module__", "").startswith(_FETCHING_MODULES):
        raise CheckpointError(f"The checkpoint's {name!r} would download its architecture. {NAME_A_CONFIG}")
    return resolved


def _with_parents(registry: Registry | None) -> Iterator[Registry]:
    while registry is not None:
        registry.import_from_location()
        yield registry
        registry = registry.parent
