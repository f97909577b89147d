"""Cases: drawn afresh from a seed, and rebuilt from stored answers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from convfuzz_strategies.drawing.choices import Answers, Chooser, Rejected, hashed, plainest
from convfuzz_strategies.drawing.graph import Case, GraphDraw
from convfuzz_strategies.drawing.schemas import OPSETS, PADDLE_DTYPES, schema
from convfuzz_strategies.registry import recipes

Builder = Callable[[Chooser], Case]
"""Makes a case from the answers of a chooser, or raises `Rejected`."""

NODE = "n0/"
"""The prefix of the labels of a lone node."""


def one_node(
    op: str, opsets: Sequence[int] = OPSETS, dtypes: Sequence[str] = PADDLE_DTYPES
) -> Builder:
    recipe = recipes()[op]
    opsets = [opset for opset in opsets if schema(op, opset)]

    def build(chooser: Chooser) -> Case:
        graph = GraphDraw(chooser, chooser.pick("opset", opsets), dtypes, grown=False)
        graph.fragments.append(recipe.fragment(graph, NODE))
        return graph.case(graph.fragments[0].results)

    return build


def rebuilt(builder: Builder, answers: Answers) -> Case | None:
    try:
        return builder(Chooser(answers))
    except Rejected:
        return None


def drawn(
    builder: Builder, seed: int, given: Callable[[], Answers] = dict, plain: bool = True
) -> Iterator[Case | None]:
    """Cases without end, and None for each attempt that was rejected.

    `given` settles some choices for each attempt, such as the opset, so that they can take turns.
    With `plain`, the first is the plainest case.

    Hypothesis is not the source here: its draws change with its version, and five in six of them
    are near copies of the one before.
    """
    sources = (hashed(f"{seed} {attempt}".encode()) for attempt in itertools.count())
    for source in itertools.chain([plainest] * plain, sources):
        try:
            yield builder(Chooser(given(), source))
        except Rejected:
            yield None
