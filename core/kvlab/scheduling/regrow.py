"""How preempted samples or beams get their sharing back.

Their tokens form a tree. One sequence computes the trunk, and each of the others forks from a
sibling when that reaches the place where the two part, so no shared token is computed twice.
"""

from itertools import pairwise, takewhile

from kvlab.scheduling.request import Completion


def plan_branches(seqs: list[Completion]) -> None:
    """Put the trunk first, and give each sequence the (position, sibling) forks that it must make."""
    seqs.sort(key=lambda seq: seq.token_ids)  # neighbours now share the longest prefixes
    for seq in seqs:
        seq.branches, seq.candidates = [], None
    path = [(0, seqs[0])]  # from the trunk to the latest branch, with where each began
    for before, seq in pairwise(seqs):
        # Every sequence computes its own last token, for the logits.
        pairs = zip(before.token_ids[:-1], seq.token_ids[:-1], strict=False)
        position = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        while path[-1][0] >= position:
            path.pop()
        path[-1][1].branches.insert(0, (position, seq))
        path.append((position, seq))
