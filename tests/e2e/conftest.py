import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.stack import Stack
from tests.support import program

LOCAL = ("http://127.0.0.1", "data:", "blob:")
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
"""The first browser is preferred, since it leaves the most CPU to the servers under test."""
expect.set_options(timeout=60_000)


@pytest.fixture
def stack():
    """Yield a stack in which nothing is running yet."""
    with Stack() as stack:
        yield stack


@pytest.fixture(scope="module")
def embedded():
    with Stack() as stack:
        stack.start_web("up", "twinpath", "up", "--no-demo")
        yield stack


@pytest.fixture(scope="module")
def production():
    program("initdb")
    program("redis-server")
    with Stack() as stack:
        stack.start_production()
        yield stack


@pytest.fixture
def page():
    """A test fails if its page throws, logs an error, or asks for anything beyond loopback."""
    problems = []

    def on_console(line):
        if line.type == "error":
            problems.append(line.text)

    def on_request(request):
        if not request.url.startswith(LOCAL):
            problems.append(request.url)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program(*BROWSERS), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.on("pageerror", problems.append)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("dialog", lambda dialog: dialog.accept())
        page.problems = problems
        yield page
        browser.close()
    assert not problems


@pytest.fixture(scope="module")
def api(embedded):
    """Return an admin's client of a control plane that has one real cluster, `c`."""
    api = embedded.client(embedded.token("admin"))
    api.post("clusters", json={"name": "c", "preset": "paper-qwen32b"}).raise_for_status()
    return api


@pytest.fixture
def visit(embedded, api, page):
    """Return a function that opens a path as the admin."""
    page.goto(embedded.login_link())
    return lambda path: page.goto(embedded.urls[0] + path)
