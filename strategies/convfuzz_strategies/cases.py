"""One-node cases: as a Hypothesis strategy, and rebuilt from stored answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import hypothesis
from hypothesis import strategies as st

from convfuzz_strategies.choices import Answers, Chooser, Rejected
from convfuzz_strategies.drawing import keep_drawing
from convfuzz_strategies.graph import Case, GraphDraw
from convfuzz_strategies.node import NodeDraw
from convfuzz_strategies.registry import recipes
from convfuzz_strategies.schemas import OPSETS, PADDLE_DTYPES, schema

Builder = Callable[[Chooser], Case]
"""Makes a case from the answers of a chooser, or raises `Rejected`."""

NODE = "n0/"
"""The prefix of the labels of a lone node."""

_DRAWN_BYTES = 48


def one_node(
    op: str, opsets: Sequence[int] = OPSETS, dtypes: Sequence[str] = PADDLE_DTYPES
) -> Builder:
    recipe = recipes()[op]
    opsets = [opset for opset in opsets if schema(op, opset)]

    def build(chooser: Chooser) -> Case:
        graph = GraphDraw(chooser, chooser.pick("opset", opsets), dtypes, grown=False)
        node = NodeDraw(graph, recipe, NODE)
        recipe.draw(node)
        graph.blocks.append(node.finished())
        return graph.case(graph.blocks[0].results)

    return build


def rebuilt(builder: Builder, answers: Answers) -> Case | None:
    try:
        return builder(Chooser(answers))
    except Rejected:
        return None


def cases(builder: Builder, given: Callable[[], Answers] = dict) -> st.SearchStrategy[Case]:
    """`given` settles some choices for each case, such as the opset, so that they can take turns.

    Hypothesis draws the answers to all other choices as one block. When it draws them one by one,
    five cases in six are near copies of the one before, and half the models are repeats.
    """

    def case(drawn: bytes) -> Case:
        try:
            return builder(Chooser(given(), drawn))
        except Rejected:
            hypothesis.reject()

    return st.binary(min_size=_DRAWN_BYTES, max_size=_DRAWN_BYTES).map(case)


def for_each(
    strategy: st.SearchStrategy[Case],
    seed: int,
    limit: int,
    visit: Callable[[Case], bool],
    exhausted: Callable[[], bool] = lambda: False,
) -> None:
    """Pass up to `limit` drawn cases to `visit`, for as long as it returns True.

    `exhausted` is asked before each draw, so that it also ends a run whose draws are all rejected.
    """
    keep_drawing(seed, limit, lambda data: not exhausted() and visit(data.draw(strategy)))
