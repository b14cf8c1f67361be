"""The dashboard's memory while a browser follows a long live run: python -m benchmarks.live_memory MINUTES"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from support import kvlab_command
from support.browser import chromium, streamlit_run_app

RUN = "run --model tiny --num-threads 1 --num-blocks 64 --max-num-seqs 2 --workload synthetic --limit 200000"


def main(minutes):
    with tempfile.TemporaryDirectory() as results, chromium() as browser:
        command = kvlab_command(*RUN.split(), "--arrivals=concurrency:2", "--out", results, "--run-id=long")
        steps = Path(results, "long", "steps.csv")
        with subprocess.Popen(command) as run, streamlit_run_app({"KVLAB_RESULTS": results}) as (server, url):
            while not steps.exists():
                time.sleep(0.1)
            page = browser.new_page(viewport={"width": 1280, "height": 1400})
            page.goto(f"{url}/?run=long")
            for _ in range(2 * minutes):
                page.wait_for_timeout(30_000)
                count, memory = steps.read_bytes().count(b"\n"), psutil.Process(server.pid).memory_info().rss
                print(f"{count:>9,} steps {memory / 1e6:>6,.0f} MB", flush=True)
            page.screenshot(path=Path(tempfile.gettempdir(), "live-memory.png"))
            run.kill()


if __name__ == "__main__":
    main(int(sys.argv[1]))
