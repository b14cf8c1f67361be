"""Run a ready experiment, and see its figure."""

import streamlit as st

from kvlab_app.experiments import jobs
from kvlab_app.experiments.traces import traces_folder
from kvlab_app.runs import results_folder
from kvlab_app.views.text import plain
from kvlab_experiments.results.tables import read_table
from kvlab_experiments.studies import STUDIES
from kvlab_experiments.studies.figure import figure, notes


def show() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.selectbox("Study", STUDIES, width=240)
        study, job, trace = STUDIES[name], jobs.job_folder(f"study-{name}"), None
        if "workload" in study.takes and (traces := sorted(path.name for path in traces_folder().glob("*"))):
            trace = st.selectbox("Workload", traces, None, placeholder="the study's own", width=300)
        if st.button("Run", type="primary", disabled=jobs.is_live(job)):
            jobs.begin(job, ["study", name], workload=trace and traces_folder() / trace)
        if (file := results_folder() / f"{name}.csv").exists():
            jobs.offer(file.name, file.read_bytes())
    st.markdown(f"**{plain(study.question)}**")
    jobs.follow(job)
    if not file.exists():
        st.markdown(plain(study.method))
        return
    rows = read_table(file, [study.x, *study.y, "mode", "source"])
    st.plotly_chart(figure(study, rows), key="study chart")
    st.caption("  \n".join(map(plain, notes(study, rows))))
    jobs.table(rows.drop(columns=["mode", "source", "format_version"], errors="ignore"))
