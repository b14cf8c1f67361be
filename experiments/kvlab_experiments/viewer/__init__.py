"""The linked view of a run or a scenario. The dashboard, an exported file and a notebook all show this one.

Python cuts a reel from the event log: a state, the events that follow, and their explanations.
The script in `script/` plays it, so that moving between steps needs no server.
"""

from kvlab_experiments.viewer.page import Page, show

__all__ = ["Page", "show"]
