"""Users' text, made safe to show."""

import sys
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# Control codes, invisible formatting such as right-to-left overrides, surrogates and line separators.
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def escaped(text: str) -> str:
    """``text`` at its full length, with control codes spelt out."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char for char in text)


def tell(message: str) -> None:
    """Tell the user something beside the result."""
    print(escaped(message), file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """A block in which a warning is one line on the standard error, without the code that raised it."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        yield
