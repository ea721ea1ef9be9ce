import pytest

from servers import llama, mermaid


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """The base URL, ending in /v1, of a real model server. It accepts any model name and key."""
    with llama.serve(log=tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url


@pytest.fixture(scope="session")
def parse_mermaid():
    """Mermaid's own parser, as a function from a diagram's text to a `mermaid.Flowchart`."""
    with mermaid.parser() as parse:
        yield parse
