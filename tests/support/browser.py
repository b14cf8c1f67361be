"""Chromium, and a dashboard for it to visit."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support import ROOT, need


@contextmanager
def chromium():
    names = [os.environ.get("KVLAB_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    need(path, "Chromium is not on PATH; KVLAB_BROWSER can name it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


def streamlit_run_app(environment, *flags, **options):
    command = [sys.executable, "-m", "streamlit", "run", "app"]
    return serving(command, *flags, cwd=ROOT, env=os.environ | environment, **options)


@contextmanager
def serving(command, *flags, **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [*command, f"--server.port={port}", "--server.headless=true", *flags], **options
    ) as server:
        try:
            while True:
                assert server.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield server, f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
