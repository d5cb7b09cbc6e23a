"""Names that people, and file systems, write in more than one way."""

import unicodedata
from collections.abc import Iterable


def composed(name: str) -> str:
    """With each accent and its letter as one character. macOS stores them as two."""
    return unicodedata.normalize("NFC", name)


def fold(name: str) -> str:
    """Equal for names that differ only in letter case, blanks or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def first_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the first that folds to the same."""
    firsts: dict[str, str] = {}
    return {name: firsts.setdefault(fold(name), composed(name)) for name in dict.fromkeys(names)}


def spelt_alike(names: list[str]) -> list[str]:
    """Each name in its first spelling."""
    spellings = first_spellings(names)
    return names if all(name == first for name, first in spellings.items()) else [spellings[name] for name in names]
