"""`edgewise doctor`: what is installed."""

import platform
from importlib import metadata

_EXTRAS = {
    "anthropic": ["anthropic"],
    "debugger": [
        "ag-ui-protocol",
        "fastapi",
        "jsonschema",
        "mcp",
        "pygraphviz",
        "uvicorn",
    ],
    "documents": [
        "chardet",
        "firecrawl-anydoc",
        "html-to-markdown",
        "markdown-it-py",
        "pypdfium2",
        "semantic-text-splitter",
    ],
    "draw": ["mermaidx", "termaid"],
    "local": ["huggingface-hub", "numpy", "onnxruntime", "tokenizers"],
    "mcp": ["mcp"],
    "openai": ["numpy", "openai"],
    "otel": ["opentelemetry-api"],
    "postgres": ["numpy", "psycopg", "psycopg-pool"],
    "serve": ["ag-ui-protocol", "fastapi", "jsonschema", "mcp", "uvicorn"],
    "temporal": ["psycopg", "psycopg-pool", "temporalio"],
}


def show_versions() -> None:
    print(f"edgewise {_version('edgewise') or '(not installed)'}")
    print(f"Python {platform.python_version()} on {platform.system()}")
    for extra, packages in _EXTRAS.items():
        found = ", ".join(f"{package} {_version(package)}" for package in packages)
        missing = f'missing: run pip install ".[{extra}]" in your clone of edgewise'
        print(f"{extra:<10} {found if all(map(_version, packages)) else missing}")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
