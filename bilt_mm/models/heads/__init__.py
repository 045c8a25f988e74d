"""The BiLT head and its parts."""

from bilt_mm.models.heads.logits_tree_head import LogitsTreeHead

__all__ = ["LogitsTreeHead"]
