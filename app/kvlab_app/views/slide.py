"""One slide of a lesson: its text, its inputs, its question and its picture."""

from typing import Any

import pandas as pd
import streamlit as st

from kvlab_app.views.text import plain
from kvlab_app.views.timeline import timeline
from kvlab_experiments.teaching.lesson import Lesson, Slide
from kvlab_experiments.teaching.marking import credit


def slide_view(lesson: Lesson, index: int, presenting: bool) -> None:
    """A lesson's own text is Markdown. What a student types is shown as text."""
    place, inputs = f"{lesson.name} {index}", lesson.inputs(index)
    chosen = {own.name: st.session_state.get(f"input {place} {own.name}", own.default) for own in inputs}
    key = f"{place} {list(chosen.values())}"
    given = st.session_state.setdefault("answers", {}).get(key)
    slide = lesson.slide(index, chosen, revealed=given is not None)
    pictured = slide.pictures or slide.table
    words, picture = st.columns([1 if presenting else 2, 3] if pictured else [3, 2], gap="medium")
    with words:
        if slide.title:
            st.markdown(f"#### {slide.title}", anchors=False)
        if not presenting or not pictured:
            st.markdown(slide.text)
        elif slide.brief:
            st.container(key="brief").markdown(slide.brief)
        for own in inputs:
            st.radio(
                own.label,
                own.options,
                own.options.index(own.default),
                key=f"input {place} {own.name}",
                horizontal=True,
            )
        if slide.question:
            _question(slide, key, given)
    with picture.container(key="picture"):
        if slide.pictures:
            options: dict[str, Any] = {
                "panels": slide.panels,
                "linked": False,
                "compact": True,
                "quiet": True,  # a report reruns the page, which can swallow a click on Continue
                "select": slide.select,
            }
            labels = slide.labels if len(slide.labels) > 1 else ()
            timeline(slide.pictures, f"{key} {given is None}", lambda: slide.step, labels=labels, **options)
        if slide.table:
            st.table(pd.DataFrame(slide.table).map(plain), hide_index=True)
    if slide.source and not presenting:
        st.caption(f"The lines that do it, in {plain(slide.source[0])}")
        st.code(slide.source[1], "python")


def _question(slide: Slide, key: str, given: str | None) -> None:
    st.container(key="question").markdown(f"**{slide.question}**")
    if given is None:
        with st.form(f"form {key}", border=False):
            if slide.choices:
                st.radio(
                    "Your prediction", slide.choices, None, key=f"typed {key}", label_visibility="collapsed"
                )
            else:
                st.text_input("Your prediction", key=f"typed {key}", width=220)
            st.form_submit_button("Reveal", type="primary", on_click=_answer, args=(key,))
        return
    if credit(given, slide.key) == 1:
        st.success(plain(f"Right: {slide.key}."))
        st.expander("The working").markdown(slide.working)
    else:
        (st.warning if given else st.info)(
            plain(f"You said {given[:80]}. " * bool(given) + f"It is {slide.key}.")
        )
        st.markdown(slide.working)
    st.button("Ask again", on_click=st.session_state["answers"].pop, args=(key, None), type="tertiary")


def _answer(key: str) -> None:
    st.session_state["answers"][key] = (st.session_state.get(f"typed {key}") or "").strip()
