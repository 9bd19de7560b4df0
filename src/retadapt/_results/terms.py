"""The paper's abbreviations, spelt out at the top of a result."""

import re
from collections.abc import Sequence

from retadapt._text import series

_MEANINGS = {
    "ITL": "independent task learning",
    "JTL": "joint task learning",
    "ALE": "the average lifelong error",
    "TE": "the transfer efficiency",
    "NTK": "the neural tangent kernel parametrisation",
    "μP": "the maximal update parametrisation",
}


def with_key(paragraphs: Sequence[str], rest: str) -> list[str]:
    """Puts a key just below the headline, for the paragraphs and the `rest` that follows them."""
    key = key_to(" ".join([*paragraphs, rest]))
    return [*paragraphs[:1], *[key] * bool(key), *paragraphs[1:]]


def key_to(text: str) -> str:
    """A sentence that spells out the abbreviations that the text uses and does not explain."""
    used = {
        word.upper() if word in ("itl", "jtl") else word: word for word in re.findall(r"\w+", text)
    }
    parts = [
        f"{used[term]} means {meaning}"
        for term, meaning in _MEANINGS.items()
        if term in used and meaning.removeprefix("the ") not in text.lower()
    ]
    return f"Here {series(parts)}." if parts else ""
