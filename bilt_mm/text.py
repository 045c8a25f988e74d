"""Users' text, made safe to show."""

import unicodedata

# Control codes, invisible formatting such as right-to-left overrides, surrogates and line separators.
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def escaped(text: str) -> str:
    """``text`` at its full length, with control codes spelt out."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char for char in text)
