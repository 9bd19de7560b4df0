"""The paper's abbreviations, spelt out where a result first uses them."""

import re
from collections.abc import Sequence

from retadapt._text import series

_MEANINGS = {
    "ITL": "independent task learning",
    "JTL": "joint task learning",
    "ALE": "average lifelong error",
    "TE": "transfer efficiency",
    "NTK": "the neural tangent kernel parametrisation",
    "μP": "the maximal update parametrisation",
}


def spelt_out(paragraphs: Sequence[str]) -> list[str]:
    """The paragraphs, with the first mention of each of `itl` and `jtl` explained in place."""
    texts = list(paragraphs)
    for term in ("ITL", "JTL"):
        meaning, mention = _MEANINGS[term], rf"(?<![\w:+]){term.lower()}(?![\w:+])( \()?"
        for index, text in enumerate(texts):
            if meaning in text:
                break
            if found := re.search(mention, text):
                gloss = f"{meaning}: " if found[1] else f" ({meaning})"
                texts[index] = text[: found.end()] + gloss + text[found.end() :]
                break
    return texts


def key_to(text: str) -> str:
    """A sentence that spells out the abbreviations that the text uses and does not explain."""
    used = {
        word.upper() if word in ("itl", "jtl") else word: word for word in re.findall(r"\w+", text)
    }
    parts = [
        f"{used[term]} is {meaning}"
        for term, meaning in _MEANINGS.items()
        if term in used and meaning not in text.lower()
    ]
    return f"Here {series(parts)}." if parts else ""
