import random
import re
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from edgewise.components import ChatTemplate, Document, Splitter, SqliteIndex

HEADER = "| Part | Price |\n|---|---|\n"
ROWS = [f"| bolt{number} | {number} |" for number in range(10)]


def split(text, size=1000, overlap=0, **metadata):
    return Splitter(size, overlap).sync.invoke(Document(id="d", text=text, metadata=metadata))


def texts(*arguments):
    return [passage.text for passage in split(*arguments)]


def headed(*arguments):
    return [(passage.text, passage.metadata.get("headings")) for passage in split(*arguments)]


async def test_passages_end_at_headings_and_know_their_place():
    document = Document(id="d", text="# One\n\nFirst.\n\n# Two\n\nSecond.", metadata={"k": 1})
    shared = {"k": 1, "parent": "d"}
    assert await Splitter(24).invoke([document]) == [
        Document(
            id="d#0", text="# One\n\nFirst.", metadata=shared | {"start": 0, "headings": ["One"]}
        ),
        Document(
            id="d#1",
            text="# Two\n\nSecond.",
            metadata=shared | {"start": 15, "headings": ["Two"], "last": True},
        ),
    ]


async def test_passages_keep_the_fields_of_their_record():
    own = {"parent": "epic", "start": "May", "last": True, "record_start": 1, "pages": 1, "page": 7}
    first, second = await Splitter(4).invoke(Document(id="d", text="One. Two.", metadata=own))
    assert first.metadata == {
        "parent": "d",
        "start": 0,
        "record_parent": "epic",
        "record_record_start": "May",
        "record_last": True,
        "record_start": 1,
        "pages": 1,
        "page": 7,
    }
    assert second.metadata == first.metadata | {"start": 5, "last": True}


async def test_passages_share_no_metadata():
    document = Document(text="One. Two.", metadata={"access": {"readers": ["ann"]}})
    first, second = await Splitter(4).invoke(document)
    first.metadata["access"]["readers"].append("bob")
    assert second.metadata["access"] == document.metadata["access"] == {"readers": ["ann"]}


def test_a_records_own_headings_are_kept():
    [passage] = split("# One\nText.", headings="mine")
    assert (passage.metadata["headings"], passage.metadata["record_headings"]) == (["One"], "mine")


def test_passages_know_their_page():
    passages = split("First page.\f\fThird page. More of it.", 12, pages=3)
    assert [passage.metadata["page"] for passage in passages] == [1, 3, 3]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_each_passage_has_the_headings_above_it(newline):
    text = "Intro.\n\nTop\n===\nA.\n### Deep #\nB.\n\nNext\n---\n```sh\n# note\n```\n# End\nC."
    assert [headings for _, headings in headed(text.replace("\n", newline))] == [
        None,
        ["Top"],
        ["Top", "Deep"],
        ["Top", "Next"],
        ["End"],
    ]


def test_a_heading_stays_with_its_text():
    assert headed("# Pumps\n\n## Care\n\nOil it. Then wipe all of it dry.", 30) == [
        ("# Pumps\n\n## Care\n\nOil it.", ["Pumps", "Care"]),
        ("Then wipe all of it dry.", ["Pumps", "Care"]),
    ]


def test_headings_that_do_not_fit_are_in_the_metadata():
    assert headed("# Unwritten\n# Maintenance\nOil it.\n# Appendix", 10) == [
        ("Oil it.", ["Maintenance", "Unwritten", "Appendix"])
    ]


def test_a_heading_without_text_joins_a_neighbour():
    assert texts("# A\nOne.\n# B\n# C\nTwo.\n# D") == ["# A\nOne.", "# B\n# C\nTwo.\n# D"]


def test_headings_alone_are_not_lost():
    assert texts("# Plan\n## Later") == ["# Plan\n## Later"]
    assert texts(" \n\f") == texts("") == []


@pytest.mark.parametrize(
    "text",
    [
        "long " * 2000 + "\n---\n" + "word " * 2000,
        "".join(f"# Heading {number}\n" for number in range(2000)) + "Text.",
        "| wide " * 2000 + "|\n" + "|-" * 2000 + "|\n" + ("| 1 " * 2000 + "|\n") * 3,
    ],
    ids=["heading", "outline", "header"],
)
def test_what_passages_repeat_is_bounded(text):
    passages = split(text, 200)
    check(text, passages, 200, 0)
    assert max(len("".join(p.metadata.get("headings", []))) for p in passages) <= 2200


def test_fences_stay_with_their_code():
    assert texts("Run:\n\n```sh\nmake a\nmake b\nmake c\nmake d\n```\n\nDone.", 15) == [
        "Run:",
        "```sh\nmake a",
        "make b\nmake c",
        "make d\n```",
        "Done.",
    ]
    assert texts("```\nmake a\nmake b\n```", 18) == ["```\nmake a", "make b\n```"]


def test_a_tables_passages_repeat_its_header():
    text = HEADER + "\n".join(ROWS) + "\n\nAfter the table comes some prose."
    *table, after = split(text, 60)
    assert [p.text for p in table] == [HEADER + "\n".join(ROWS[n : n + 2]) for n in range(0, 10, 2)]
    assert table[1].metadata["start"] == text.index(ROWS[2])
    assert after.text == "After the table comes some prose."


@pytest.mark.parametrize("size", range(30, 70, 3))
def test_empty_cells_make_no_passage(size):
    text = HEADER + "| | |\n" * 30 + "| bolt " + "| " * 90 + "| nut " + "| " * 90
    assert all(re.search("bolt|nut", passage) for passage in texts(text, size))


def test_a_header_too_wide_to_repeat_is_among_the_headings():
    assert headed("# Stock\n" + HEADER + "\n".join(ROWS), 20) == [
        (row, ["Stock", "| Part | Price |"]) for row in ROWS
    ]


@pytest.mark.parametrize(
    "text, expected",
    [
        (
            "One two three four five six. Seven eight nine ten eleven.",
            ["One two three four five six.", "five six. Seven eight nine ten eleven."],
        ),
        (
            "One two three four five. Six. Seven eight nine ten eleven.",
            ["One two three four five. Six.", "Six. Seven eight nine ten eleven."],
        ),
        (
            "One two three four five.\n\nSix.\n\nSeven eight nine ten eleven.",
            ["One two three four five.\n\nSix.", "Six.\n\nSeven eight nine ten eleven."],
        ),
        ("東" * 29 + "。" + "京" * 20, ["東" * 29 + "。", "東" * 11 + "。" + "京" * 20]),
    ],
)
def test_overlap_takes_the_largest_parts_that_fit(text, expected):
    assert texts(text, 40, 12) == expected


def test_an_identifier_is_not_cut():
    assert texts("it fails with ERR-4012 again", 19) == ["it fails with", "ERR-4012 again"]


async def test_a_search_for_a_heading_finds_its_text():
    text = "# Pumping\nOil it.\n\nWipe it dry.\n# Old valves\nShut it.\n# Appendix"
    with SqliteIndex() as index:
        await index.add(split(text, 12))
        for query, expected in {
            "pump": {"Oil it.", "Wipe it dry."},
            "appendix": {"Shut it."},
        }.items():
            found = await index.retriever().invoke(query)
            assert {passage.text for passage in found} == expected


def check(text, passages, size, overlap):
    """Assert what holds for any text, and give the offsets that no passage's text holds."""
    spans = []
    for passage in passages:
        start, own = passage.metadata["start"], passage.text
        assert 0 < len(own) <= size
        assert own == own.strip()
        if not text.startswith(own, start):
            names, dashes, own = own.split("\n", 2)
            assert f"{names}\n{dashes}" in text[:start]
            assert text.startswith(own, start)
        spans.append((start, start + len(own)))
    for (start, end), (next_start, next_end) in pairwise(spans):
        assert start < next_start and end < next_end and end - next_start <= overlap
    assert [p.metadata.get("last") for p in passages] == [None] * (len(passages) - 1) + [True]
    covered = {at for span in spans for at in range(*span)}
    left = {at for at, character in enumerate(text) if not character.isspace()} - covered
    headings = " ".join(name for p in passages for name in p.metadata.get("headings", []))
    rest = "".join(character if at in left else " " for at, character in enumerate(text))
    assert set(re.findall(r"\w+", rest)) <= set(re.findall(r"\w+", headings))
    return left


@pytest.mark.parametrize("seed", range(30))
def test_passages_fit_and_cover_the_text(seed):
    rng = random.Random(seed)
    size = rng.randrange(1, 60)
    overlap = rng.randrange(size)
    pieces = ["word ", "End. ", "\n\n", "東京", "🙂", "x" * 90, " " * 500, "\n", "\f", "\x1c"]
    if is_markdown := seed % 3:
        pieces += ["\n# Head\n", "\n```\n", "\n> ", "\n- ", "\n---\n", "\n[a]: b\n", "\n" + HEADER]
    text = "".join(rng.choices(pieces, [30, 9, 5] + [1] * (len(pieces) - 3), k=400))
    left = check(text, split(text, size, overlap), size, overlap)
    assert is_markdown or not left


@pytest.mark.parametrize("seed", range(40))
def test_every_passage_has_text_and_its_context(seed):
    rng = random.Random(seed)
    size = rng.choice([12, 20, 40, 80, 300])
    overlap = rng.randrange(size // 2)
    context, path, blocks = {}, {}, []

    def words(most, *header):
        made = [f"w{len(context) + number}" for number in range(rng.randint(1, most))]
        context.update(dict.fromkeys(made, (list(path.values()), header)))
        return " ".join(made)

    for number in range(40):
        kind = rng.choice(["atx", "atx", "setext", "prose", "code", "table"]) if number else "prose"
        if kind in ("atx", "setext"):
            level = rng.randint(1, 4 if kind == "atx" else 2)
            name = f"Title{number}"
            path = {above: title for above, title in path.items() if above < level} | {level: name}
            underlined = f"{name}\n{'===' if level == 1 else '---'}"
            blocks.append(f"{'#' * level} {name}" if kind == "atx" else underlined)
        elif kind == "prose":
            blocks.append(" ".join(f"{words(20)}." for _ in range(rng.randint(1, 4))))
        elif kind == "code":
            lines = [f"# {words(4)}" for _ in range(rng.randint(1, 6))]
            blocks.append("\n".join(["~~~", *lines, "~~~"]))
        else:
            names = f"| Column{number} |"
            rows = [f"| {words(4, names)} |" for _ in range(rng.randint(1, 9))]
            blocks.append("\n".join([names, "|---|", *rows]))
    text = "\n\n".join(blocks)
    passages = split(text, size, overlap)
    check(text, passages, size, overlap)
    for passage in passages:
        own, headings = re.findall(r"w\d+", passage.text), passage.metadata.get("headings", [])
        assert own
        for above, header in map(context.get, own):
            assert headings[: len(above)] == above
            assert all(names in passage.text or names in headings for names in header)


@pytest.mark.parametrize("size, overlap", [(200, 0), (800, 100)])
def test_no_passage_of_the_manual_is_bare(size, overlap):
    parser = MarkdownIt("commonmark").enable("table")
    pages = sorted(Path(__file__).parents[2].glob("docs/**/*.md"))
    assert pages
    for page in pages:
        text = page.read_text(encoding="utf-8")
        passages = split(text, size, overlap)
        check(text, passages, size, overlap)
        lines, frames = text.split("\n"), {"", "```"}
        for token in parser.parse(text):
            if count := {"heading_open": 1, "fence": 1, "table_open": 2}.get(token.type):
                frames.update(line.strip() for line in lines[token.map[0] :][:count])
        for passage in passages:
            assert passage.metadata["headings"]
            assert {line.strip() for line in passage.text.split("\n")} - frames


@pytest.mark.parametrize("size, overlap", [(0, 0), (10, 10), (10, -1), (1.5, 0)])
def test_impossible_sizes_are_refused(size, overlap):
    with pytest.raises(ValueError, match="must be"):
        Splitter(size, overlap)


async def test_a_model_reads_the_headings():
    passages = split("# Pumps\n## Care\nOil it.\n\nThen wipe all of it dry.", 30)
    [message] = await ChatTemplate(("user", "{docs}")).invoke({"docs": passages[-1:]})
    assert message.text == "[1] d#1 > Pumps > Care\nThen wipe all of it dry."
