import pytest

from moorage.questions.cost.shares import split_bill
from moorage.questions.plan.plan import make_plan
from moorage.questions.request import PlanRequest
from moorage.report.html import render_page
from tests.support.chromium import find_chromium, open_chromium
from tests.support.firefox import find_firefox, open_firefox

BROWSERS = {"chromium": (find_chromium, open_chromium), "firefox": (find_firefox, open_firefox)}
# A frame's ResizeObservers run after its callbacks, so this waits until the second frame starts.
FIRST_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    find, start = BROWSERS[request.param]
    if not find():
        pytest.skip(f"{request.param} is not on the PATH, nor in ${request.param.upper()}")
    with start() as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a plan. It must load nothing else, and leave the console empty.

    `edit` changes the page's text first, to feign a stricter or older browser.
    """
    page = tmp_path / "plan.html"

    def opened(*sources, theme="light", width=1280, edit=str, **options):
        request = PlanRequest(sources, now="2026-01-01T00:00:00Z", **options)
        answer = make_plan(request)
        text = render_page(answer.summary, answer.notes, 0, request, split_bill(answer))
        page.write_text(edit(text), "utf-8")
        browser.open(page, theme=theme, width=width)
        browser.evaluate(FIRST_FRAME)
        return browser

    yield opened
    browser.evaluate("try { localStorage.clear() } catch {}")
    assert browser.complaints == []
    assert browser.requests == []
