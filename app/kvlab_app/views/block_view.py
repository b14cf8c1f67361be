"""The linked view of the pool, the free queue, the block tables and the hash chains."""

from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st


@cache
def _component() -> Any:
    css, js = (Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".css", ".js"))
    return st.components.v2.component("kvlab_block_view", css=css, js=js)


def block_view(frame: dict[str, Any], key: str) -> None:
    _component()(data=frame, key=key)
