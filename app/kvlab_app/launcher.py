"""Starts `kvlab run` as a child process, so that nothing that befalls a run can take the page down."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from kvlab_experiments.results.folder import RunFolder, Status

OUTPUT_FILE = "output.txt"


def launch(results: Path, flags: dict[str, Any], prompts: tuple[str, bytes] | None = None) -> RunFolder:
    """`flags` are those of `kvlab run`. `prompts` is the name and the content of a file to run."""
    folder = RunFolder.create(results)
    if prompts:
        file = folder.path / "upload" / re.sub(r"[^\w.-]|^\.", "_", prompts[0][-100:])
        file.parent.mkdir()
        file.write_bytes(prompts[1])
        flags = {**flags, "workload": file}
    flags = {**flags, "out": results, "run_id": folder.run_id, "queue": True, "parent_pid": os.getpid()}
    command = [sys.executable, "-P", "-m", "kvlab_experiments", "run"]
    command += [_flag(name, value) for name, value in flags.items() if value is not None]
    with (folder.path / OUTPUT_FILE).open("wb") as output:
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8"}
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )
    threading.Thread(target=_see_off, args=(child, folder), daemon=True).start()
    return folder


def _flag(name: str, value: Any) -> str:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value}"  # one word, so that a value can never be read as a flag


def _see_off(child: subprocess.Popen[bytes], folder: RunFolder) -> None:
    """If the child ends without saying why, say it for it."""
    code = child.wait()
    if folder.status_file.exists() and not folder.summary_file.exists():
        lines = (folder.path / OUTPUT_FILE).read_text("utf-8", errors="replace").strip().splitlines()
        if code < 0:
            message = f"Its process was killed by signal {-code}. The system does that when memory runs out."
        else:
            message = lines[-1].removeprefix("Error: ") if lines else f"Its process ended with status {code}."
        folder.write_status(Status("failed", message))
