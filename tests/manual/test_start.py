"""The samples of docs/start/, the README, and every other page that has no file of its own here."""

from manual.pages import PAGES, each_of
from manual.samples import check_page


@each_of([page for page in PAGES if page.parent.name not in ("recipes", "concepts", "reference")])
def test_samples(page, request):
    check_page(page, request)
