"""`kvlab play`."""

import json
from typing import Annotated

import typer

from kvlab.scenario import ScenarioStep, steps
from kvlab_experiments.text_files import read_text

MOST_SHOWN = 32


def play(
    file: Annotated[str, typer.Argument(help="A scenario, or - for standard input.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print an object for each command.")] = False,
) -> None:
    """Step through a scenario on the real block manager, with no model."""
    text = read_text(file)
    lines = text.split("\n")
    for step in steps(text):
        print(json.dumps(step.to_json()) if as_json else _describe(step, lines[step.line - 1].strip()))


def _describe(step: ScenarioStep, source: str) -> str:
    def entry(block: int | None) -> str:
        return (
            "-"
            if block is None
            else f"{block}(x{count})"
            if (count := step.ref_counts[block]) > 1
            else str(block)
        )

    rows = [(f"table {name}", table) for name, table in step.tables.items()] + [
        ("free queue", [*step.free_queue])
    ]
    shown = [
        f"    {label}: {' '.join(map(entry, blocks[:MOST_SHOWN]))}"
        + (f" and {len(blocks) - MOST_SHOWN:,} more" if len(blocks) > MOST_SHOWN else "")
        for label, blocks in rows
    ]
    return "\n".join([f"{step.line:>2}  {source[:200]}", f"    {step.why}", *shown, ""])
