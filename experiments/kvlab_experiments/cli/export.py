"""`kvlab export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kvlab import KvlabError


def export(
    source: Annotated[Path, Argument(help="A run's folder, or a scenario.")],
    out: Annotated[Path | None, Option(help="The file to write.  [default: NAME.html]")] = None,
    step: Annotated[int | None, Option(help="The step that it opens at.")] = None,
    select: Annotated[str, Option(help="What is selected, such as block:12 or request:7.")] = "",
) -> None:
    """Write a run or a scenario as one HTML file that replays offline."""
    from kvlab_experiments.viewer import show

    page = show(source, step, select)
    out = out or Path(f"{source.resolve().name if source.is_dir() else source.stem}.html")
    if out.resolve() == source.resolve():
        raise KvlabError(f"{out} is the scenario itself. Name another file with --out.")
    page.save(out)
    print(f"{out} has steps {page.steps.start:,} to {page.steps[-1]:,}.")
