"""Names that people, and file systems, write in more than one way."""

import unicodedata
from collections.abc import Callable
from functools import cache


def composed(name: str) -> str:
    """With each accent and its letter as one character. macOS stores them as two."""
    return unicodedata.normalize("NFC", name)


def fold(name: str) -> str:
    """Equal for names that differ only in letter case, blanks, a final full stop or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def speller() -> Callable[[str], str]:
    """A function that gives each name as the first was spelt that folds to the same."""
    firsts: dict[str, str] = {}
    return cache(lambda name: firsts.setdefault(fold(name), composed(name)))
