"""Two runs of one workload on one timeline."""

from typing import Any

import pandas as pd
import streamlit as st

from kvlab import KvlabError
from kvlab_app.runs import find_run, read_run, run_labels
from kvlab_app.views.chart_grid import chart_grid, charted_step
from kvlab_app.views.text import plain
from kvlab_app.views.timeline import timeline
from kvlab_experiments.results.compare import Difference, first_difference
from kvlab_experiments.results.provenance import provenance
from kvlab_experiments.results.reader import RunReader
from kvlab_experiments.viewer.recording import of_run

TOTALS = ("output_throughput", "median_ttft_ms", "median_tpot_ms", "hit_rate", "evictions", "preemptions")


def compare_page() -> None:
    labels = run_labels(ended=True)
    if len(labels) < 2:
        st.info("Run one workload twice on the Watch page, with one option changed. Both then show here.")
        return
    ids = [_choose(*choice, labels) for choice in zip(st.columns(2), ("run", "other"), (1, 0), strict=True)]
    a, b = (read_run(find_run(run_id)) for run_id in ids)
    if len({run.folder.summary().get("workload_checksum") for run in (a, b)}) > 1:
        st.warning("These runs had different workloads, so requests of one name may be unrelated.")
    difference = first_difference(a, b)
    st.markdown(plain(_describe(difference)))
    _side_by_side(a, b, difference)


def _choose(column: Any, name: str, default: int, labels: dict[str, str]) -> str:
    options, linked = list(labels), st.query_params.get(name)
    if linked is not None and linked not in labels:
        raise KvlabError(f"There is no ended run {linked}.")
    index = options.index(linked) if linked else default
    chosen = column.selectbox(name, options, index, labels.get, label_visibility="collapsed")
    if chosen != linked:
        st.query_params[name] = chosen
    return chosen


def _describe(difference: Difference | None) -> str:
    if not difference:
        return "Every request has the same hits, preemptions and text in both runs."
    left, right = (f"{value:,.0f}" if isinstance(value, float) else value for value in difference.values)
    values = "" if difference.column == "text" else f": {left} against {right}"
    return f"Request {difference.request_id} is the first to differ, in {difference.column}{values}."


@st.fragment
def _side_by_side(a: RunReader, b: RunReader, difference: Difference | None) -> None:
    step = None
    if a.has_events and b.has_events:
        jump = difference and {
            "label": "First difference",
            "step": difference.step,
            "select": f"request:{difference.request_id}",
        }
        key, panels = f"{a.folder.run_id} {b.folder.run_id}", ["why", "pool", "host", "tables"]
        options: dict[str, Any] = {"labels": _labels(a, b), "jump": jump, "panels": panels}
        place = timeline([of_run(a), of_run(b)], key, a.telling_step, **options)
        if (step := charted_step(place, key)) is None:
            return
    totals = {side: run.folder.summary() for side, run in (("left", a), ("right", b))}
    st.dataframe(pd.DataFrame(totals).T.reindex(columns=TOTALS).astype(float).round(2))
    end_s = max(run.folder.summary().get("duration", 0) for run in (a, b))
    for run, column, side in zip((a, b), st.columns(2), totals, strict=True):
        column.caption(plain(provenance(run.about)))
        chart_grid(run, step, [column], end_s, side)


def _labels(a: RunReader, b: RunReader) -> list[str]:
    """The options in which the two differ."""
    options = [{"model": r.about["settings"]["model"], **r.about["setup"]["config"]} for r in (a, b)]
    names = [name for name in options[0] if options[0][name] != options[1].get(name)][:3]
    return [", ".join(f"{name} {own.get(name)}" for name in names) or "the same options" for own in options]
