"""The frame round every page."""

import streamlit as st

from kvlab import KvlabError
from kvlab_app.pages.compare import compare_page
from kvlab_app.pages.experiments import experiments_page
from kvlab_app.pages.lessons import lessons_page
from kvlab_app.pages.past_runs import past_runs_page
from kvlab_app.pages.sandbox import sandbox_page
from kvlab_app.pages.watch import watch_page
from kvlab_app.views.text import plain

_ICON = "🧱"  # a Material icon here would be fetched from Google
# Streamlit's margins would push the blocks off a projector's screen.
_STYLE = "<style>.stMainBlockContainer { padding: 4rem 1.5rem 2rem; }</style>"


def main() -> None:
    st.set_page_config(page_title="kvlab", page_icon=_ICON, layout="wide")
    st.html(_STYLE)
    watch = st.Page(watch_page, title="Watch", default=True)
    past_runs = st.Page(lambda: past_runs_page(watch), title="Past runs", url_path="runs")
    compare = st.Page(compare_page, title="Side by side", url_path="compare")
    experiments = st.Page(experiments_page, title="Experiments", url_path="experiments")
    lessons = st.Page(lessons_page, title="Lessons", url_path="lessons")
    sandbox = st.Page(sandbox_page, title="Sandbox", url_path="sandbox")
    try:
        st.navigation([watch, lessons, sandbox, compare, experiments, past_runs], position="top").run()
    except KvlabError as error:
        st.error(plain(str(error)))
