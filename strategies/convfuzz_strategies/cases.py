"""Cases: drawn afresh through Hypothesis, and rebuilt from stored answers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from hypothesis import strategies as st

from convfuzz_strategies.choices import Answers, Chooser, Rejected
from convfuzz_strategies.drawing import examples
from convfuzz_strategies.graph import Case, GraphDraw
from convfuzz_strategies.registry import recipes
from convfuzz_strategies.schemas import OPSETS, PADDLE_DTYPES, schema

Builder = Callable[[Chooser], Case]
"""Makes a case from the answers of a chooser, or raises `Rejected`."""

NODE = "n0/"
"""The prefix of the labels of a lone node."""

_BLOCK = 48
_CASES_PER_DRAW = 6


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
    builder: Builder, seed: int, count: int, given: Callable[[], Answers] = dict, plain: bool = True
) -> Iterator[Case | None]:
    """Cases without end, and None for each attempt that was rejected.

    `count` is how many will probably be wanted. `given` settles some choices for each attempt, such
    as the opset, so that they can take turns. With `plain`, the first is the plainest case.
    """
    for block in itertools.chain([bytes(_BLOCK)] * plain, _blocks(seed, count)):
        try:
            yield builder(Chooser(given(), block))
        except Rejected:
            yield None


def _blocks(seed: int, count: int) -> Iterator[bytes]:
    """Hypothesis draws the answers to all of a case's choices as one block of bytes.

    When it draws them one by one, five cases in six are near copies of the one before, and half the
    models are repeats. One draw serves several cases, since it costs more than building one.
    """
    size = _BLOCK * _CASES_PER_DRAW
    strategy = st.binary(min_size=size, max_size=size)
    for turn in itertools.count():
        for draw in examples(strategy, (seed << 32) + turn, count // _CASES_PER_DRAW + 2):
            blocks = (draw[start : start + _BLOCK] for start in range(0, size, _BLOCK))
            yield from filter(any, blocks)
