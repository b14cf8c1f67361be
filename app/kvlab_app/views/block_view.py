"""The linked view of the pool, the free queue, the block tables and the hash chains."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st


@cache
def _component() -> Any:
    css, js = (Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".css", ".js"))
    return st.components.v2.component("kvlab_block_view", css=css, js=js)


def block_view(frame: dict[str, Any], obey: Callable[[dict[str, Any]], None]) -> None:
    """When a click or a key asks for something, `obey` gets {"select": ...} or {"step": ...}."""
    _component()(
        data=frame, key="blocks", on_request_change=lambda: obey(st.session_state["blocks"].request or {})
    )
