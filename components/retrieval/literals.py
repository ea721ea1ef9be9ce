"""A query's literals: its identifiers and quoted phrases, whose holders rank first.

Nothing is stored for them. A store finds the suspects, which have all the words of a literal, and
their text decides which of those hold it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from .stores import Ranking, document_of, searched_text
from .terms import UNSPACED, Language, bare_spelling, index_terms, query_terms

# In a query of more words than this, `well-known`, `IL-6` and `p53` are prose.
_SHORT_QUERY = 6
# So many terms of a long phrase narrow its suspects down enough.
_GROUP_TERMS = 16
_BATCH = 200

_QUOTES = "\u201c\u201d\u201e\u201f\u00ab\u00bb\u300c\u300d"
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys(_QUOTES, '"')
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u2010\u2013\u2212", "-")
    | dict.fromkeys("`*", " ")
)
_WORD = re.compile(r"[^\W_]+")
_NAME = re.compile(r"\w+")
_ASCII_NAME = re.compile(r"\w+", re.ASCII)
# A mark that touches a word on its outer side is an apostrophe, an inch or another phrase's mark.
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]*)"|'([^'"]*)')(?!\w)""")
_COMPOUND = re.compile(r"(?:(?<![^\s(])(?:\.|--))?\w+(?:(?:[-./@:]|::)\w+)*(?:\+\+\d*|#(?!\w))?")
_CAMEL_CASE = re.compile("[a-z]{2}[A-Z][a-z]")
_CODE = re.compile(
    r"""[_@#] | \+\+ | :: | ^\. | ^--
    | [^\W\d]\w\.\w | \w\.[^\W\d]\w | \d\.\d+\.\d  # index.add and v1.2, but not e.g. or 0.5
    | [^\W\d]-[a-z]*\d\d | \d{3}-\d+-\d            # ERR-4012 and 2024-05-01, but not IL-6
    """,
    re.VERBOSE,
)


def _plain(text: str) -> str:
    """The form in which texts are compared: without Markdown's marks, and with even spaces."""
    text = bare_spelling(text).translate(_PLAIN_MARKS).replace("\\_", "_")
    if not text.isascii():
        text = UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", text)
    return " ".join(text.split())


def _literals(query: str) -> Iterator[str]:
    plain = _plain(query)
    for double, single in _QUOTED.findall(plain):
        yield (double or single).strip(" ,;:!?\u3002").rstrip(". ")
    compounds = _COMPOUND.findall(plain)
    is_short = sum(not UNSPACED.match(compound) for compound in compounds) <= _SHORT_QUERY
    for name in _ASCII_NAME.findall(query):
        # With a capital first it may be a name in prose, such as YouTube.
        if _CAMEL_CASE.search(name) and (is_short or name[0].islower()):
            yield name.lower()
    for compound in compounds:
        # The holder of `max_steps` is also the best answer to `config.max_steps`.
        for piece in (compound, *re.split("/|(?<!:):(?!:)", compound), *_NAME.findall(compound)):
            is_mixed = not (piece.isalpha() or piece.isdigit())
            if _CODE.search(piece) or (is_mixed and is_short):
                yield piece


def _pattern(literal: str) -> re.Pattern[str]:
    """Matches the literal where it is not a part of a longer word, number or version."""
    before = r"(?<!\w)(?<!\d\.)" if literal[0].isdigit() else r"(?<!\w)"
    if literal[-1] in "+#":
        after = r"(?![+#])"
    elif literal[-1].isdigit():
        after = r"(?!\w|[.-][a-z]*\d)"
    else:
        after = r"(?!\w|\+\+|#(?!\w))"
    return re.compile(before + re.escape(literal) + after)


class Literals:
    """What a store needs to search for a query, and the rule that ranks the holders first.

    A passage matches if it has any of `terms`. It is a suspect if it has all of one of `groups`.
    """

    def __init__(self, language: Language, query: str) -> None:
        terms = dict.fromkeys(query_terms(language, query))
        groups: dict[tuple[str, ...], None] = {}
        self._by_word: dict[str, list[str]] = defaultdict(list)
        self._patterns: dict[str, re.Pattern[str]] = {}
        for literal in dict.fromkeys(_literals(query)):
            if words := _WORD.findall(literal):
                group = tuple(dict.fromkeys(index_terms(language, literal)))
                groups[group[:_GROUP_TERMS]] = None
                self._by_word[max(words, key=len)].append(literal)
                self._patterns[literal] = _pattern(literal)
                if terms.keys().isdisjoint(group):  # it is all filler, as "to be" is
                    terms.update(dict.fromkeys(group))
        self.terms, self.groups = list(terms), list(groups)

    def _held(self, text: str) -> int:
        plain = _plain(text)
        # Going by the passage's words keeps a paste with thousands of identifiers quick.
        return sum(
            literal in plain and bool(self._patterns[literal].search(plain))
            for word in self._by_word.keys() & _WORD.findall(plain)
            for literal in self._by_word[word]
        )

    def lift(self, ranking: Ranking, texts: Iterable[tuple[int, str]], count: int) -> Ranking:
        """The best `count`, after each literal held has added the top score to a passage's own.

        `texts` has those of the suspects, best first, and is read only as far as need be.
        """
        held: dict[int, int] = {}
        complete = 0
        for number, text in texts if self._patterns else ():
            held[number] = self._held(text)
            complete += held[number] == len(self._patterns)
            if complete == count:
                break
        top = max((score for _, score in ranking), default=0.0)
        lifted = [(number, score + top * held.get(number, 0)) for number, score in ranking]
        return sorted(lifted, key=lambda hit: -hit[1])[:count]


def read_suspects(
    ranking: Ranking,
    suspects: Iterable[int],
    read: Callable[[list[int]], Sequence[tuple[int, bytes | str, str]]],
) -> Iterator[tuple[int, str]]:
    """The searched text of each suspect, best first. `read` gives number, text and metadata."""
    among = set(suspects)
    numbers = [number for number, _ in ranking if number in among]
    for start in range(0, len(numbers), _BATCH):
        batch = numbers[start : start + _BATCH]
        texts = {n: searched_text(document_of("", text, about)) for n, text, about in read(batch)}
        yield from ((number, texts.get(number, "")) for number in batch)
