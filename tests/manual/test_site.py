"""What Zensical does not check when it builds the site."""

import re
import sys
from importlib import import_module
from urllib.parse import urlsplit

from manual.pages import DOCS, ROOT, each_of
from manual.test_links import links_in

SITE = sorted(DOCS.rglob("*.md"))


def test_the_navigation_lists_every_page_once():
    listed = re.findall(r'"(\S+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert sorted(DOCS / name for name in listed) == SITE


def test_no_link_leads_to_a_file_that_the_site_lacks():
    outside = [
        (page.name, link)
        for page in SITE
        for link in links_in(page)
        if not urlsplit(link).scheme
        and not (page.parent / urlsplit(link).path).resolve().is_relative_to(DOCS.resolve())
    ]
    assert outside == []


@each_of(sorted((DOCS / "reference/api").glob("*.md")))
def test_a_name_that_a_module_hides_is_listed_by_itself(page):
    package, *singles = re.findall(r"^::: (\S+)", page.read_text("utf-8"), re.MULTILINE)
    module = import_module(package)
    hidden = {
        name
        for name in module.__all__
        for path, other in list(sys.modules.items())
        if path.startswith(package)
        and f"{path}.{name}" in sys.modules
        and getattr(other, name) is getattr(module, name)
    }
    assert hidden == {single.rpartition(".")[2] for single in singles}
