"""The `kvlab` command. A subcommand imports what it needs when it runs, so `--help` is instant."""

import io
import os
import sys

import typer

from kvlab import KvlabError
from kvlab_experiments.cli.bench import bench
from kvlab_experiments.cli.calibrate import calibrate
from kvlab_experiments.cli.dashboard import dashboard
from kvlab_experiments.cli.export import export
from kvlab_experiments.cli.hit_rate import hit_rate
from kvlab_experiments.cli.perplexity import perplexity
from kvlab_experiments.cli.play import play
from kvlab_experiments.cli.run import rerun, run
from kvlab_experiments.cli.selftest import selftest
from kvlab_experiments.cli.size import size
from kvlab_experiments.cli.soak import soak
from kvlab_experiments.cli.study import study
from kvlab_experiments.cli.sweep import sweep
from kvlab_experiments.cli.teaching import check, exercises, grade, lab

app = typer.Typer(
    help="A workbench for paged attention.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(dashboard)
for command in (
    run,
    rerun,
    hit_rate,
    sweep,
    study,
    calibrate,
    play,
    export,
    size,
    perplexity,
    selftest,
    bench,
    soak,
):
    app.command()(command)
for command in (exercises, grade, lab, check):
    app.command()(command)


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # it could not so much as name a folder with an accent
        os.execve(
            sys.executable,
            [sys.executable, "-X", "utf8", *sys.orig_argv[1:]],
            os.environ | {"PYTHONUTF8": "1"},
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console that is not UTF-8 is no reason to fail, and CSV that goes to a file is UTF-8 anywhere.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(prog_name="kvlab")
    except (KvlabError, OSError, MemoryError) as error:
        said = "There is not enough memory for this." if isinstance(error, MemoryError) else error
        print(f"Error: {said}", file=sys.stderr)
        sys.exit(2)
