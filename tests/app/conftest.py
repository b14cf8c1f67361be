from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import chromium, streamlit_run_app

expect.set_options(timeout=90_000)  # a first run compiles its kernels


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def blank_page(browser):
    """For a file of its own, which must raise no error and fetch nothing."""
    problems = []
    with browser.new_context(viewport={"width": 1280, "height": 1200}, offline=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith("http") and problems.append(sent.url))
        yield page
    assert not problems


@pytest.fixture
def dashboard(browser, tmp_path):
    """Starts a server with its own results folder. No page may raise an error or fetch from elsewhere."""
    problems = []
    with ExitStack() as stack:

        def start(path="", **environment):
            results = tmp_path / "results"
            server, url = stack.enter_context(
                streamlit_run_app({"KVLAB_RESULTS": str(results), **environment})
            )
            page = stack.enter_context(
                browser.new_context(viewport={"width": 1280, "height": 1400})
            ).new_page()
            page.set_default_timeout(90_000)
            page.on("pageerror", lambda error: problems.append(error))
            page.on(
                "request",
                lambda sent: url in sent.url or sent.url.startswith("data:") or problems.append(sent.url),
            )
            page.goto(url + path)
            stack.callback(lambda: problems.extend(page.get_by_test_id("stException").all_inner_texts()))
            return SimpleNamespace(page=page, url=url, results=results, server=server)

        yield start
    assert not problems
