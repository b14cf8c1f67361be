import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from support import ROOT, need

expect.set_options(timeout=90_000)  # a first run compiles its kernels


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("KVLAB_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    need(path, "Chromium is not on PATH; KVLAB_BROWSER can name it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@contextmanager
def streamlit_run_app(environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "streamlit",
        "run",
        "app",
        f"--server.port={port}",
        "--server.headless=true",
    ]
    server = subprocess.Popen(command, cwd=ROOT, env=os.environ | environment)
    try:
        while True:
            assert server.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield server, f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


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
