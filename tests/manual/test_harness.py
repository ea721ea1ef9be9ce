"""A page that is right passes, and each kind of wrong page fails."""

import textwrap

import pytest

from manual.pages import matches
from manual.samples import check


def fence(language, text):
    return f"```{language}\n{text}\n```\n\n"


def python(code, output=None):
    return fence("python", code) + (fence("text", output) if output else "")


def tab(markdown):
    return '=== "Tab"\n\n' + textwrap.indent(markdown, "    ")


def ask(model):
    return (
        f"from edgewise.components import *\nprint({model}.sync.invoke([Message.user('Hi')]).text)"
    )


OPENAI = ask("OpenAIChat('gpt')")
SERVED = """\
from edgewise.compose import Chain
def shout(text: str) -> str:
    return text.upper()
app = Chain[str]().then(shout).compile()"""


def test_every_protocol_is_answered(request):
    models = [
        "OpenAIChat('gpt', api='responses')",
        "AnthropicChat('claude')",
        "OpenAIChat('small', base_url='http://localhost:8080/v1')",
    ]
    embed = "from edgewise.components import *\nprint(len(OpenAIEmbedder('e').sync.invoke(['a'])))"
    page = python(OPENAI, '{"a": 1}') + "".join(tab(python(ask(m), "Hello")) for m in models)
    replies = [{"when": "Hi", "json": {"a": 1}}, {"text": "Hello", "times": 3}]
    check(page + python(embed, "1"), {"replies": replies}, request)


def test_files_stay_and_a_server_runs_in_the_background(request):
    page = fence('python title="shop.py"', SERVED) + fence("sh", "edgewise serve shop.py:app")
    get = "import httpx, shop\nprint(__name__, httpx.get('http://localhost:8000/openapi.json'))"
    page += python(get, "__main__ <Response [200 OK]>")
    page += fence("console", "$ export A='b c'\n$ echo \\\n  $A\nb c\n$ ls *.py\nmain.py\nshop.py")
    check(page, {"background": ["edgewise serve shop.py:app"]}, request)


# These raise only the event that a connection would, so that nothing is sent if the guard fails.
def caught(event):
    return python(f"import sys\ntry:\n    sys.audit({event})\nexcept OSError:\n    pass")


@pytest.mark.parametrize(
    ("page", "script", "fault"),
    [
        (python("print(1)", "2"), {}, "but the page shows"),
        (python("print(1)") + "It prints:\n\n" + fence("text", "2"), {}, "but the page shows"),
        (tab(python("print(1)", "2")), {}, "but the page shows"),
        (python("print(1)") + fence("mermaid", "flowchart TD"), {}, "but the page shows"),
        (python("import warnings\nwarnings.warn('Old')\nprint(1)", "1"), {}, "UserWarning"),
        (python("1 / 0", "..."), {}, "ZeroDivisionError"),
        (python("print(1)\n1 / 0", "1\n..."), {}, "ZeroDivisionError"),
        (python("raise SystemExit(3)"), {}, "status 3"),
        (python("import asyncio\nawait asyncio.sleep(0)"), {}, "SyntaxError"),
        (python("import os") + python("os.getcwd()"), {}, "NameError"),
        (python("edgewise.compose"), {}, "NameError"),
        (fence("py", "def"), {}, "does not compile"),
        (fence("console", "$ echo 1\n1\n$ echo 2"), {}, "`echo 2` printed"),
        (fence("console", "$ false\n..."), {}, "status 1"),
        (fence("console", "echo 1"), {}, "must begin with"),
        (fence("console", "$ echo curl https://x.invalid\n..."), {}, "not the test's"),
        (caught("'socket.getaddrinfo', 'x.invalid', 443"), {}, "reach x.invalid"),
        (caught("'socket.connect', None, ('127.0.0.1', 80)"), {}, "reach 127.0.0.1:80"),
        (python(OPENAI), {}, "no reply is scripted"),
        (python(OPENAI), {"replies": [{"when": "Bye"}]}, "no reply is scripted"),
        (python(ask("OpenAIChat('m', options=ChatOptions(extra_body={'a': 1}))")), {}, "Unknown"),
        (python("pass"), {"replies": ["Hello"]}, "never asked for"),
        (python("pass"), {"background": ["sleep 9"]}, "no sh block"),
        (fence("sh", "false uvicorn"), {"background": ["false uvicorn"]}, "ended"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_wrong_page_fails(page, script, fault, request):
    with pytest.raises(pytest.fail.Exception, match=fault):
        check(page, script, request)


def test_a_failure_that_the_page_shows_passes(request):
    shown = "Traceback (most recent call last):\n...\nZeroDivisionError: division by zero"
    check(python("1 / 0", shown), {}, request)


def test_only_places_and_ellipses_match_loosely():
    assert matches("app.py:3  gives ... here", "/home/me/main.py:120  gives\nan int here\n")
    assert not matches("app.py:3  gives int", "app.py:3  gives str")
    assert not matches("one", "one\ntwo")
