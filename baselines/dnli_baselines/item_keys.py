"""The keys by which two texts, or two items, count as the same."""

import re

_NOT_LETTERS = re.compile(r"[\W_]+")


def text_key(text: str) -> str:
    """Return the text's letters and digits, so that case, spacing and punctuation hide no copy."""
    return _NOT_LETTERS.sub("", text.casefold())


def item_key(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Return what identifies an item. For αNLI, the same two observations are the same story."""
    return tuple(map(text_key, texts[:2]))
