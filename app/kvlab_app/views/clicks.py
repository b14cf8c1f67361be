"""Buttons that act once. In a fragment that redraws on a timer, Streamlit can deliver one click twice."""

from collections.abc import Callable
from typing import Any

import streamlit as st


def once(name: str, action: Callable[..., object], *args: Any) -> dict[str, Any]:
    """A button's key and callback. A click retires the button for a new one, so its echo finds nothing."""
    counter = f"clicks on {name}"
    clicks = st.session_state.get(counter, 0)

    def on_click() -> None:
        if st.session_state.get(counter, 0) == clicks:
            st.session_state[counter] = clicks + 1
            action(*args)

    return {"key": f"{name} {clicks}", "on_click": on_click}
