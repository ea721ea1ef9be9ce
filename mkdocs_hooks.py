"""Adds to the site what docs/ does not hold: the README, the API, and the files that pages link to.

The pages link as they would in a clone. Here, a link that leaves docs/ goes to a page that shows
that file, or lists that folder. A link to something missing is left alone, and fails the build.
"""

import posixpath
import re
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent
PACKAGES = [
    "compose",
    "compose.checkpoint",
    "components",
    "visualize",
    "spec",
    "serve",
    "evals",
    "fleet",
]
LINK = re.compile(r"(?<=\]\()(?:\.\./|docs/)[^)#\s]+")


def on_files(files, config):
    pages = {"index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")}
    for package in PACKAGES:
        pages[f"api/edgewise.{package}.md"] = reference(f"edgewise.{package}")
    for file in files.documentation_pages():
        for link in LINK.findall(file.content_string):
            if name := outside(link):
                pages[f"source/{name}.md"] = listing(name)
    for uri, content in pages.items():
        files.append(File.generated(config, uri, content=content))


def on_page_markdown(markdown, page, **_):
    def moved(link):
        name = outside(link[0])
        return f"source/{name}.md" if name else link[0].replace("../README.md", "index.md")

    return markdown if "/" in page.file.src_uri else LINK.sub(moved, markdown)


def outside(link):
    """The path from the root of the clone, if a page's link leads to a file or folder there."""
    name = posixpath.normpath(f"docs/{link}")
    is_page = name == "README.md" or name.startswith(("docs/", ".."))
    return name if not is_page and (ROOT / name).exists() else None


def reference(package):
    names = import_module(package).__all__
    return "\n\n".join([f"# {package}", *(f"::: {package}.{name}" for name in names)])


def listing(name):
    path = ROOT / name
    if path.is_dir():
        text = "\n".join(sorted(each.name for each in path.iterdir()))
    else:
        text = path.read_text("utf-8")
    head = f"---\nsearch: {{exclude: true}}\n---\n# `{name}`"
    return f"{head}\n\n`````{path.suffix[1:] or 'text'}\n{text}\n`````\n"
