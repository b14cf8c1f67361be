"""The manual's examples run, and its tables are complete."""

import json
import re
from dataclasses import fields

import pytest

from kvlab import EngineConfig, SamplingParams
from kvlab.scenario import play
from kvlab_experiments.sweeps.grid import read_grid
from kvlab_experiments.teaching.lesson import Lesson
from support import ROOT, SMOLLM2

PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def examples(language):
    return [
        code for text in PAGES.values() for code in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


@pytest.mark.parametrize("code", examples("python"), ids=lambda code: code.splitlines()[0])
def test_a_python_example_runs_and_its_own_assertions_hold(code):
    assert "assert " in code
    exec(code, {})


def test_the_scenario_example_has_room_for_every_line():
    (scenario,) = examples("scenario")
    assert all(step.ok for step in play(scenario))


def test_every_option_and_sampling_parameter_is_described():
    names = [option.name for option in fields(EngineConfig) + fields(SamplingParams)]
    assert [name for name in names if f"`{name}`" not in PAGES["python.md"]] == []


def test_the_sweep_example_has_the_points_that_it_says():
    (text,) = examples("toml")
    assert len(read_grid(text, ROOT / "docs")) == 12


def test_the_lesson_example_has_its_answer(tmp_path):
    (tmp_path / "mine.toml").write_text(*examples("lesson"))
    assert Lesson(tmp_path / "mine.toml").slide(0, {"size": 4}).key == "3"


def test_every_link_between_pages_leads_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
            assert (ROOT / ("" if page == "README.md" else "docs") / file).exists(), (page, file)
            headings = re.findall(
                r"^#+ (.*)", PAGES.get(file.removeprefix("docs/") or page, ""), re.MULTILINE
            )
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings
            ], (
                page,
                anchor,
            )


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells, names = json.loads((ROOT / "docs" / "notebook.ipynb").read_text("utf-8"))["cells"], {}
    for code in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
        exec(code.replace(SMOLLM2, "tiny").replace("limit=8", "limit=4"), names)
    assert names["row"]["completed"] == 4
