import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from edgewise.components import Document, RetrieverOptions, SqliteIndex


class Misleading:
    """An embedder to which every decoy is nearer than any other passage."""

    model = "misleading"

    async def invoke(self, texts):
        return [[0.0, 1.0] if "Wanted" in text else [1.0, 0.0] for text in texts]


def notes(*texts):
    return [Document(id=text, text=text) for text in texts]


def found(index, query, top_k=5, **options):
    hits = index.retriever(top_k).sync.invoke(query, options=[RetrieverOptions(**options)])
    scores = [hit.score for hit in hits]
    assert scores == sorted(scores, reverse=True)
    return [hit.id for hit in hits]


# What is asked for, how its holder has it, and a decoy.
LITERALS = [
    ("max_steps", "config.max_steps=5", "max steps, max-steps and max_steps_total"),
    ("ERR-4012", "ERR-4012/ERR-4013", "ERR 4012, ERR-40120 and 4012-ERR"),
    ("C++", "C/C++17", "C, C# and C"),
    ("retryCount", "retryCount", "retryCounts retryCounts"),
    ("F#", "**F#**", "F, F++ and F"),
    ("v1.2.3", "v1.2.3.", "v1.2.30 v3.2.1 v1.3.2 v1.2.3.4 v1.2.3-rc1"),
    ("std::vector", "`std::vector<int>`", "std vector, vector std"),
    ("--dry-run", "--dry-run", "a dry run, a dry-run"),
    ("top_k", "请设置top_k参数", "top k top k"),
    ("min_score", r"min\_score", "min score min score"),
    ('"connection pool"', "Connection\npool", "pool: connection. Pool, connection pooling"),
    ("\u201cdead letter\u201d", "dead letter", "letter, dead, letter, dead"),
    ('"to be"', "to be", "be, to, be, to"),
    ("\u300c北京大学\u300d", "在北京大学", "北京，大学，京大，北京，大学"),
]


@pytest.mark.parametrize("embedder", [None, Misleading()], ids=["words", "hybrid"])
def test_the_holder_of_an_identifier_or_phrase_is_first(open_index, embedder):
    padding = "among many other things that make a passage long " * 10
    with open_index(embedder) as index:
        index.sync.add(
            Document(id=asked, text=f"Wanted {held} {padding}") for asked, held, _ in LITERALS
        )
        index.sync.add(
            Document(text=f"{decoy}: the manual explains it in note n{n}")
            for *_, decoy in LITERALS
            for n in range(210)
        )
        for asked, *_ in LITERALS:
            question = f"Where in the notes does the manual explain {asked} to a new reader?"
            for query in [asked, f"`{asked}`.", question]:
                first, *others = found(index, query)
                assert (first, len(others)) == (asked, 4), query


async def test_parts_still_match_and_quotes_only_rank(open_index):
    with open_index() as index:
        await index.add(notes("set max_steps", "a pool", "the end"))
        for query, text in [("steps", "set max_steps"), ("pool_size", "a pool")]:
            assert [hit.id for hit in await index.retriever().invoke(query)] == [text]
        assert [hit.id for hit in await index.retriever().invoke('"the deep pool"')] == ["a pool"]


def test_a_hyphenated_word_finds_its_joined_spelling(open_index):
    with open_index() as index:
        index.sync.add(notes("emails", "letters"))
        assert found(index, "e-mail") == ["emails"]


def test_more_literals_rank_higher_and_a_filter_hides_holders(open_index):
    both = Document(id="both", text=f"a_1 {'and so on ' * 30}", metadata={"title": "b_2", "n": 1})
    with open_index() as index:
        index.sync.add([Document(id=str(n), text="a_1 b 2", metadata={"n": 2}) for n in range(9)])
        index.sync.add([both])
        assert found(index, "a_1 b_2", 2) == ["both", "0"]
        assert found(index, "a_1 b_2", 2, filter={"n": 2}) == ["0", "1"]


def test_a_hyphenated_word_is_an_identifier_only_in_a_short_query(open_index):
    holder, answer = "IL-6 was not measured here", "IL 6 raises fever in young mice"
    with open_index() as index:
        index.sync.add(notes(holder, answer, "one", "two", "three"))
        assert found(index, "Does IL-6 raise fever?")[0] == holder
        assert found(index, "People say that IL-6 raises the fever of young mice")[0] == answer


@pytest.mark.parametrize("language", ["english", "turkish", "polish", "norwegian", "french"])
def test_case_and_latin_accents_do_not_matter(open_index, language):
    spellings = {
        "\u0131ş\u0131k": ["IŞIK", "isik", "ISIK"],
        "ağaçlar\u0131m\u0131z": ["agaclarimiz"],
        "İstanbul": ["istanbul", "ISTANBUL"],
        "Łódź": ["lodz", "ŁÓDŹ"],
        "książkami": ["ksiazkami"],
        "Tromsø": ["tromso"],
        "Straße": ["STRASSE"],
        "générosité": ["generosite"],
        "arrivee": ["arrivée"],
    }
    with open_index(language=language) as index:
        index.sync.add(notes(*spellings, "мой", "北京"))
        for text, queries in spellings.items():
            assert [found(index, query) for query in queries] == [[text]] * len(queries)
        assert found(index, "moy moi beijing мои") == []


@pytest.mark.parametrize(
    "language, text, query",
    [
        ("german", "Häuser", "Haus"),
        ("turkish", "\u0131ş\u0131klar", "IŞIK"),
        ("russian", "книгами", "книга"),
        ("german", "was", "was nun"),  # English filler is a word like any other
    ],
)
def test_a_language_has_its_own_endings_and_words(open_index, language, text, query):
    with open_index(language=language) as index, SqliteIndex() as english:
        for each in (index, english):
            each.sync.add(notes(text))
        assert (found(index, query), found(english, query)) == ([text], [])


def test_an_unknown_language_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"'klingon'.*german"):
        SqliteIndex(language="klingon")


@pytest.mark.parametrize(
    "language, text, terms",
    [
        ("english", "generously added universities", "generous add universiti"),
        ("german", "Häuser Straßen", "haus strass"),
        ("french", "générosité", "generos generosit"),
        ("turkish", "IŞIKLAR", "isik isiklar"),
    ],
)
def test_the_stored_terms_are_those_of_the_format(tmp_path, language, text, terms):
    """If a new stemmer or anyascii fails this, indexes that exist need a migration."""
    with SqliteIndex(tmp_path / "index.db", language=language) as index:
        index.sync.add(notes(text))
    with closing(sqlite3.connect(tmp_path / "index.db")) as db:
        assert db.execute("SELECT terms FROM words").fetchall() == [(terms,)]


def test_the_question_at_the_end_of_a_long_paste_is_searched_for(open_index):
    rng = random.Random(0)
    pastes = [
        " ".join(f"w{n}" for n in range(3400)),
        " ".join(f"a_{n}" for n in range(2900)),
        "".join(chr(0x4E00 + rng.randrange(20_000)) for _ in range(19_900)),
    ]
    with open_index() as index:
        index.sync.add(notes("boilers", "bins"))
        for paste in pastes:
            for query in (paste, f'"{paste}"'):
                assert found(index, f"{query} Who services the boiler?") == ["boilers"]


def test_any_mix_of_marks_is_a_safe_query(open_index):
    rng = random.Random(0)
    pieces = [*"\"\"''`*_-.:/#+\\()&|! \0\ud800\u0301\u201cİ北a1", "OR", "NEAR", "::", "x" * 300]
    with open_index() as index:
        index.sync.add(notes("dogs", "a_1 a-1 北"))
        for _ in range(200):
            assert "dogs" in found(index, f"{''.join(rng.choices(pieces, k=12))} dogs")


def test_threads_may_share_an_index(open_index):
    texts = [f"w{n}kinder" for n in range(40)]
    with open_index(language="german") as index, ThreadPoolExecutor(4) as pool:
        index.sync.add(notes(*texts))
        hits = pool.map(lambda text: found(index, f"{text}n " * 50), texts)
        assert list(hits) == [[text] for text in texts]
