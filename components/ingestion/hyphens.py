"""Mending the words that a line end has broken."""

import re
from itertools import pairwise

SOFT_HYPHEN = "\u00ad"

_WORD = re.compile(r"\w+(?:[-\u00ad]\w+)*")
_AT_LINE_END = re.compile(r"(?<=\w)[-\u00ad\u2010\u2011] ?\n(?=\w)")
_NOT_IN_A_WORD = re.compile(r"(?<!\w)\u00ad|\u00ad(?!\w)")
# These nearly always start a compound, not a longer word.
_BEFORE_A_HYPHEN = ("well", "self")


def mend_words(text: str) -> str:
    """Join each word that a hyphen at a line end, or a soft hyphen, has broken.

    Nothing in a PDF says whether the hyphen belongs to the word, so the rest of the text decides.
    """
    text = _NOT_IN_A_WORD.sub("-", _AT_LINE_END.sub(SOFT_HYPHEN, text))
    if SOFT_HYPHEN not in text:
        return text
    known: set[str] = set()
    for word in set(_WORD.findall(text.lower())):
        if SOFT_HYPHEN not in word:
            parts = word.split("-")
            known.update(parts, map("-".join, pairwise(parts)))

    def mend(word: re.Match[str]) -> str:
        pieces = word[0].split(SOFT_HYPHEN)
        mended = pieces[:1]
        for before, after in pairwise(pieces):
            keep = _has_hyphen(before.rpartition("-")[2], after.partition("-")[0], known)
            mended.append(f"-{after}" if keep else after)
        return "".join(mended)

    return _WORD.sub(mend, text)


def _has_hyphen(before: str, after: str, known: set[str]) -> bool:
    # Typesetters break words only between letters of one case: `ERR-4012`, `non-English`.
    if not (before[-1].isalpha() and after[0].isalpha()) or min(len(before), len(after)) < 2:
        return True
    if before.isupper() != after.isupper() or (after[0].isupper() and not after.isupper()):
        return True
    before, after = before.lower(), after.lower()
    if f"{before}-{after}" in known:
        return True
    if before + after in known:
        return False
    # Short words are often syllables too, as in `for-mat` and `be-come`.
    both_are_words = all(len(half) > 3 and half in known for half in (before, after))
    return both_are_words or before in _BEFORE_A_HYPHEN
