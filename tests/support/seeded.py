"""Seeded cases, as a campaign draws them."""

import itertools

from convfuzz_strategies.cases import seeded
from convfuzz_strategies.drawing.schemas import OPSETS, versions


def drawn_by(builder, count, opsets):
    """The first is the plainest, and the opsets take turns."""
    turns = itertools.cycle(opsets)
    attempts = seeded.drawn(builder, 1, lambda: {"opset": next(turns)})
    return list(itertools.islice(filter(None, itertools.islice(attempts, 8 * count)), count))


def drawn(op, count, opsets=OPSETS):
    """The op's schema versions take turns."""
    return drawn_by(seeded.one_node(op), count, [g[0] for g in versions(op, opsets).values()])
