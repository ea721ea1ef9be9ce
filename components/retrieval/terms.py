"""From text to the terms that both stores search by.

What `index_terms` gives is stored, so it is part of both formats. That includes Snowball's stems
and anyascii's spellings: a release that changes them needs a migration.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import cache

import snowballstemmer
from anyascii import anyascii

# A longer word is kept as a digest, since a tsvector's words end at 2 KiB.
_MAX_LETTERS = 200
_HYPHENATED = re.compile(r"\b[^\W\d_]+(?:-[^\W\d_]+)+")
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")

# Scripts whose words are not set apart by spaces, or carry their endings along.
_KANA = "\u3040-\u30ff\u31f0-\u31ff"
_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HANGUL = "\uac00-\ud7a3"
_THAI_LAO_MYANMAR_KHMER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = re.compile(f"([{_KANA}{_HAN}{_HANGUL}{_THAI_LAO_MYANMAR_KHMER}]+)")
_WORD_BY_ITSELF = re.compile(f"[{_HAN}{_HANGUL}]")
# Soft hyphens, joiners and variation selectors change how a word looks, not which it is.
_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]")

# Question words are rare in documents, so BM25 would weigh them above the subject.
_FILLER = re.compile(
    "a|about|an|and|are|as|at|be|by|can|could|did|do|does|for|from|has|have|how|i|if|in|is|it|me"
    "|my|of|on|or|s|should|that|the|there|this|to|was|we|were|what|when|where|which|who|why|will"
    "|with|would|you"
)


class _Separators(dict[int, int]):
    """A `str.translate` table that blanks all but letters, numbers and marks."""

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LNM" else ord(" ")
        return self[code]


class Language:
    """The language whose endings an index removes, by its Snowball name. Threads may share it."""

    def __init__(self, name: str) -> None:
        names = snowballstemmer.algorithms()
        if name not in names:
            raise ValueError(f"language={name!r} is not known: choose one of {', '.join(names)}")
        self.name = name

    def is_filler(self, word: str) -> bool:
        """Whether a query can do without the word. One in capitals, such as WHO, is a name."""
        if self.name not in ("english", "porter") or (len(word) > 1 and word.isupper()):
            return False
        return bool(_FILLER.fullmatch(word.lower()))

    def terms(self, words: Iterable[str]) -> list[str]:
        """Each word's stem without accents and, if it differs, the stem of its bare spelling.

        A stemmer needs the accents to know an ending, so the two may differ. The second is the
        one that a reader asks for who types no accents.
        """
        # A stemmer must not be shared among threads, and a new one without a cache is cheap.
        stemmer = snowballstemmer.stemmer(self.name)
        stemmer.maxCacheSize = 0

        def term(word: str) -> str:
            if len(word) > _MAX_LETTERS:
                return hashlib.sha256(word.encode()).hexdigest()
            return _fold(stemmer.stemWord(word) or word)

        terms = []
        for word in words:
            lower = _lower(word.replace("I", "\u0131") if self.name == "turkish" else word)
            terms.append(term(lower))
            if (bare := _fold(lower)) != lower and (other := term(bare)) != terms[-1]:
                terms.append(other)
        return terms


@cache
def _bare_latin() -> dict[int, str]:
    """A `str.translate` table for Latin letters alone, since anyascii romanises every script."""
    blocks = [*range(0xC0, 0x2B0), *range(0x1E00, 0x1F00), *range(0x2C60, 0x2C80)]
    spellings = {code: anyascii(chr(code)).lower() for code in blocks if chr(code).isalpha()}
    return {code: spelling for code, spelling in spellings.items() if spelling.isalpha()}


def _fold(lower: str) -> str:
    return lower if lower.isascii() else _LATIN_ACCENTS.sub("", lower.translate(_bare_latin()))


def _lower(text: str) -> str:
    # Python would make two characters of the Turkish capital I with a dot.
    return unicodedata.normalize("NFC", text.replace("\u0130", "i").casefold())


def _normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))


def bare_spelling(text: str) -> str:
    """The text in lower case, without Latin accents and invisible characters."""
    return _fold(_lower(_normal(text)))


def _segments(text: str) -> tuple[list[str], list[str]]:
    """The words of spaced scripts, and the runs of unspaced ones."""
    pieces = UNSPACED.split(_normal(text).translate(_Separators()))
    return " ".join(pieces[::2]).split(), pieces[1::2]


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


def index_terms(language: Language, text: str) -> list[str]:
    """The terms of `text`, which hold only letters, numbers and marks.

    Unspaced scripts give each character and each pair of neighbours.
    """
    words, runs = _segments(text)
    terms = language.terms(words)
    for run in runs:
        terms += [*run, *_pairs(run)]
    return terms


def query_terms(language: Language, query: str) -> list[str]:
    """The distinct terms to look for. Filler words count only if there are no others."""
    words, runs = _segments(query)
    # A PDF's reader drops a hyphen at a line's end, so `long-term` may be stored as `longterm`.
    words += [word.replace("-", "") for word in _HYPHENATED.findall(_normal(query))]
    terms = language.terms(word for word in words if not language.is_filler(word))
    for run in runs:
        terms += _pairs(run) or [run]
        if len(run) > 2:  # a phrase, which may hold words of one character
            terms += _WORD_BY_ITSELF.findall(run)
    return list(dict.fromkeys(terms or language.terms(words)))
