"""Errors that users can mend. The command line prints their message without a traceback."""


class InputError(ValueError):
    """A file, option or config is wrong. The message names the cause and the remedy."""


class HierarchyError(InputError):
    """A tree cannot be read or built."""


class ClassMatchError(InputError):
    """Classes cannot be matched to a tree beyond doubt."""


class CheckpointError(InputError):
    """A checkpoint is unreadable, or does not fit the model."""


class CalibrationError(InputError):
    """A post-processor is unfitted, was fitted for something else, or cannot be fitted."""
