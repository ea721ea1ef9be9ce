"""The page of error codes is held against the source. test_reference.py runs its examples."""

import re

from manual.pages import DOCS, ROOT, blocks_in
from manual.samples import COMMAND
from packages import PACKAGES

PAGE = (DOCS / "reference/errors.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^### ([A-Z_]+)\n(.*?)(?=^##|\Z)", PAGE, re.DOTALL | re.MULTILINE))

# Any other text of capitals in the source counts as a code, so a new one cannot slip by.
NOT_CODES = re.compile(
    r"MAX_NATIVE|NO_ANSWER|NOTHING|PYTHONIOENCODING|VACUUM|DELETE|BASE_URL|API_KEY|CUSTOM_HEADERS|"
    r"(LOAD|STORE|SQLITE|EDGEWISE|ORT)_\w+|BEGIN|START|INPUT|TARGET|NEVER|OBJECT|CASES|"
    r"ORG_ID|PROJECT_ID|AUTH_TOKEN|PYTHONSAFEPATH|DEREF|BINARY_OP|ATOMS|MEANT_AS_JSON"
)


def codes_in_source():
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    words = {
        word
        for file in files
        for word in re.findall(r'"([A-Z][A-Z_]{4,})"', file.read_text("utf-8"))
    }
    return {word for word in words if not NOT_CODES.fullmatch(word)}


def shown_in(section):
    """What the page shows as the output of the programs and commands that are run."""
    for block in blocks_in(section):
        if block.language == "python":
            yield block.output or ""
        elif block.language == "console":
            yield from (shown for _, shown in COMMAND.findall(block.text))


def test_the_reference_has_exactly_the_codes_of_the_source():
    of_the_server = re.findall(r"^\| `([A-Z_]+)` \|", PAGE, re.MULTILINE)
    assert {*SECTIONS, *of_the_server} == codes_in_source()


def test_each_code_is_shown_by_its_example():
    assert [code for code, text in SECTIONS.items() if code not in "".join(shown_in(text))] == []


def test_each_code_has_a_fix():
    assert [code for code, text in SECTIONS.items() if "**Fix:**" not in text] == []
