"""The samples of docs/reference/. Each part has a file, so that the parts run side by side."""

from manual.pages import DOCS, PAGES, each_of
from manual.samples import check_page


@each_of([page for page in PAGES if page.parent == DOCS / "reference"])
def test_samples(page, request):
    check_page(page, request)
