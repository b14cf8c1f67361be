"""Traces, sweeps and studies, and the comparison of many runs."""

import streamlit as st

from kvlab_app.experiments import comparison, studies, sweeps, traces

PARTS = {"Traces": traces.show, "Sweeps": sweeps.show, "Studies": studies.show, "Compare": comparison.show}


def experiments_page() -> None:
    st.session_state.setdefault(
        "part", linked if (linked := st.query_params.get("part")) in PARTS else "Traces"
    )
    part = st.segmented_control("Part", list(PARTS), key="part", required=True, label_visibility="collapsed")
    st.query_params["part"] = str(part)
    PARTS[str(part)]()
