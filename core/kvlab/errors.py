"""The errors that a user can cause."""

import difflib
from collections.abc import Collection, Iterable


class KvlabError(Exception):
    """Bad input or an impossible request. The message names the cause, and the engine stays usable."""


def unknown(what: str, name: object, known: Collection[str]) -> KvlabError:
    """The error for a name that is not among `known`, with the nearest one if it looks like a slip."""
    nearest = difflib.get_close_matches(str(name), known, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
    return KvlabError(f"Unknown {what} {name!r}. {advice}")


def check_names(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
