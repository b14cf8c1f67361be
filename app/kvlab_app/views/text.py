"""Streamlit reads most strings as Markdown. What a user or a model wrote must stay text."""

import re


def plain(text: object) -> str:
    # Emoji codes and bare links are found after escapes are undone, so an invisible joiner breaks those up.
    escaped = re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", str(text))
    return re.sub(r"(\\[:@]|www)(?=\S)", "\\1\u2060", escaped)
