"""Everything that works around MMPretrain and MMEngine, each item with its reason. Importing applies them."""

from bilt_mm.engine.host import (  # noqa: F401
    amp,
    chatter,
    checkpoints,
    classifiers,
    config_format,
    config_paths,
    distributed,
    runner,
    saving,
    tta,
)
