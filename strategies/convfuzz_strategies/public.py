"""The recipes as Hypothesis strategies. Each choice is one draw, so Hypothesis can shrink it."""

from __future__ import annotations

import difflib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import hypothesis
import numpy as np
import numpy.typing as npt
import onnx
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from convfuzz.verdicts.evaluation import Evaluation, outside_campaign
from convfuzz_schemas import DOMAINS
from convfuzz_strategies.blocks.cases import lone_block
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.printing import array_text, model_text
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.cases.subjects import opset_groups, subject_names, valid_cases
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.drawing.graph import Case, GraphDraw
from convfuzz_strategies.drawing.schemas import DTYPES, OPSETS, PADDLE_DTYPES
from convfuzz_strategies.graphs.grower import MAX_NODES, Growth, by_commonness
from convfuzz_strategies.usage.variation import plainly_written, varied

Opsets: TypeAlias = int | Iterable[int] | st.SearchStrategy[Any]
Dtypes: TypeAlias = npt.DTypeLike | Iterable[npt.DTypeLike]

_EVEN = 128
"""Hypothesis draws evenly among so many integers, and favours small ones among more."""

_ATTEMPTS_PER_NODE = 8


@dataclass(frozen=True, eq=False, repr=False)
class ModelCase:
    """A valid ONNX model, and its inputs by name."""

    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    drawn: Case | None = field(default=None, init=False)
    """What the builder knows besides, such as the inner values."""
    reported: set[str] = field(default_factory=set, init=False)
    """The cases of its strategy that a failed assertion shows, so that Hypothesis need not."""

    def __str__(self) -> str:
        inputs = (f"{name} = {array_text(array)}" for name, array in self.inputs.items())
        return "\n".join([model_text(self.model.SerializeToString()), *inputs])

    def __repr__(self) -> str:
        """Short, since pytest shows it for every frame."""
        ops = dict.fromkeys(node.op_type for node in self.model.graph.node)
        return f"<ModelCase of {', '.join(ops)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """How Hypothesis shows a failing case."""
        if str(self) in self.reported:
            printer.text(repr(self))
            return
        for line in str(self).splitlines():
            printer.break_()
            printer.text(f"    {line}")


def op_cases(
    op: str, *, opsets: Opsets = OPSETS, dtypes: Dtypes = PADDLE_DTYPES, plain: bool = False
) -> st.SearchStrategy[ModelCase]:
    """Models of one op, block or pattern, in every version of it that these opsets have.

    `opsets` is one, several, or a strategy for either. Cases shrink toward the oldest opset,
    float32, default attributes and few elements. `plain` leaves out odd storage and usage: local
    functions, unusual names, sparse constants, dead nodes and the like.
    """
    _require_known(op, subject_names(domains=DOMAINS), "op")
    allowed = _dtypes(dtypes)

    def builder(draw: st.DrawFn, evaluation: Evaluation, usable: Sequence[int]) -> Builder:
        if op in blocks():
            cases = lone_block(op, usable, allowed, evaluation.evaluators)
        else:
            cases = valid_cases(op, usable, allowed)
        return _shrinking_by_label(draw, _written(cases, plain))

    return _cases(builder, _opsets([op], opsets))


def graph_cases(
    ops: str | Iterable[str] | None = None,
    *,
    opsets: Opsets = OPSETS,
    dtypes: Dtypes = PADDLE_DTYPES,
    min_nodes: int = 2,
    max_nodes: int = 8,
    plain: bool = False,
) -> st.SearchStrategy[ModelCase]:
    """Connected graphs of these ops and blocks, by default ONNX's. A block counts as one node.

    Cases shrink toward `min_nodes` nodes. `plain` is as for `op_cases`.
    """
    known, usual = subject_names(True, DOMAINS), subject_names(graphs=True)
    names = usual if ops is None else [ops] if isinstance(ops, str) else list(ops)
    for name in names:
        _require_known(name, known, "op or block")
    if not names:
        raise InvalidArgument("ops is empty; leave it out to draw from all ops")
    if not 1 <= min_nodes <= max_nodes <= MAX_NODES:
        raise InvalidArgument(f"{min_nodes=} and {max_nodes=} must ascend within 1 to {MAX_NODES}")
    allowed = _dtypes(dtypes)

    @functools.cache
    def candidates(opset: int) -> tuple[Sequence[str], Sequence[int]]:
        return by_commonness([name for name in names if opset_groups(name, [opset])])

    def builder(draw: st.DrawFn, evaluation: Evaluation, usable: Sequence[int]) -> Builder:
        def build(chooser: Chooser) -> Case:
            graph = GraphDraw(chooser, chooser.pick("opset", usable), allowed, True, names)
            growth = Growth(graph, evaluation.evaluators)

            def grow(prefix: str) -> bool:
                odds = (1, 5) if growth.size >= min_nodes else (0, 6)
                if more := chooser.pick(prefix + "more", (False, True), odds):
                    growth.add(chooser.pick(prefix + "op", *candidates(graph.opset)), prefix)
                return more

            for slot in range(_ATTEMPTS_PER_NODE * max_nodes):
                if not chooser.drawing:
                    growth.add_again(f"n{slot}/")
                elif growth.size == max_nodes or not draw(_span(grow, f"n{slot}/")):
                    break
            if growth.size < min_nodes:
                raise Rejected("no connected graph came of these choices")
            return growth.case()

        return _written(build, plain)

    return _cases(builder, _opsets(names, opsets))


def opset_ranges(op: str) -> st.SearchStrategy[range]:
    """Ranges of opsets that all have the op. They shrink toward its oldest opset alone."""
    _require_known(op, subject_names(domains=DOMAINS), "op")
    existing = _having([op], OPSETS)

    def starting_at(first: int) -> st.SearchStrategy[range]:
        gap = next(opset for opset in itertools.count(first) if opset not in existing)
        return st.integers(first + 1, gap).map(lambda stop: range(first, stop))

    return st.sampled_from(existing).flatmap(starting_at)


def _written(builder: Builder, plain: bool) -> Builder:
    return plainly_written(builder) if plain else varied(builder, again=False)


def _shrinking_by_label(draw: st.DrawFn, builder: Builder) -> Builder:
    """Lets Hypothesis take back any one answer, and keep the meaning of all the others.

    It knows draws only by their order. So a lower rank, which has fewer sizes, would give each
    later draw to another choice. Here a last draw for each answer takes that back if it is 0.
    """

    def build(chooser: Chooser) -> Case:
        case = builder(chooser)
        raised = [choice for choice in case.choices if choice.value != choice.options[0]]
        kept = {c.label: c.value for c in raised if draw(st.integers(0, _EVEN - 1))}
        return case if len(kept) == len(raised) else builder(Chooser(kept))

    return build


@st.composite
def _span(draw: st.DrawFn, grow: Callable[[str], bool], prefix: str) -> bool:
    """With a strategy of its own around the draws of a node, Hypothesis can delete that node."""
    draw(st.none())
    return grow(prefix)


def _cases(
    builder_for: Callable[[st.DrawFn, Evaluation, Sequence[int]], Builder],
    opsets: st.SearchStrategy[list[int]],
) -> st.SearchStrategy[ModelCase]:
    reported: set[str] = set()

    @st.composite
    def cases(draw: st.DrawFn) -> ModelCase:
        def source(count: int, weights: Sequence[int] | None) -> int:
            tickets = range(count) if weights is None else _tickets(tuple(weights))
            return tickets[draw(st.integers(0, len(tickets) - 1))]

        evaluation = outside_campaign()
        try:
            drawn = builder_for(draw, evaluation, draw(opsets))(Chooser({}, source))
        except Rejected:
            hypothesis.reject()
        if (model := evaluation.typed_model(drawn)) is None:
            hypothesis.reject()
        case = ModelCase(model, {name: array.copy() for name, array in drawn.feeds.items()})
        object.__setattr__(case, "drawn", drawn)
        object.__setattr__(case, "reported", reported)
        return case

    def started() -> st.SearchStrategy[ModelCase]:
        """The oracles start here, since Hypothesis holds the time of a draw against a strategy."""
        outside_campaign()
        return cases()

    return st.deferred(started)


@functools.lru_cache(maxsize=4096)
def _tickets(weights: tuple[int, ...]) -> list[int]:
    """Each index in order, as often as its weight says. A lower ticket is a plainer option."""
    scale = min(_EVEN / max(sum(weights), 1), 1)
    shares = (max(round(weight * scale), 1) if weight else 0 for weight in weights)
    return [index for index, share in enumerate(shares) for _ in range(share)]


def _require_known(name: object, known: Sequence[str], what: str) -> None:
    if name not in known:
        by_case = {other.lower(): other for other in known}
        close = difflib.get_close_matches(str(name).lower(), by_case, 1)
        hint = f"did you mean {by_case[close[0]]!r}?" if close else "`convfuzz ops` lists them"
        raise InvalidArgument(f"unknown {what} {name!r}; {hint}")


def _having(names: Sequence[str], opsets: Sequence[int]) -> list[int]:
    return sorted({o for name in names for group in opset_groups(name, opsets) for o in group})


def _opsets(names: Sequence[str], opsets: Opsets) -> st.SearchStrategy[list[int]]:
    """Those of the opsets in which one of the subjects exists."""

    def usable(given: Any) -> list[int]:
        several = isinstance(given, Iterable) and not isinstance(given, str)
        listed = list(given) if several else [given]
        for opset in listed:
            if opset not in OPSETS:
                raise InvalidArgument(f"opset {opset!r} is not from {OPSETS[0]} to {OPSETS[-1]}")
        return _having(names, list(map(int, listed)))

    if isinstance(opsets, st.SearchStrategy):
        return opsets.map(usable).filter(bool)
    if not (found := usable(opsets)):
        raise InvalidArgument(
            f"these opsets lack {', '.join(names[:5])}; choose from {_having(names, OPSETS)}"
        )
    return st.just(found)


def _dtypes(dtypes: Any) -> list[str]:
    several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    names = set()
    for dtype in dtypes if several else [dtypes]:
        name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else dtype
        if name not in DTYPES:
            raise InvalidArgument(f"unknown dtype {name!r}; choose from {', '.join(DTYPES)}")
        names.add(name)
    if not names:
        raise InvalidArgument("dtypes is empty; leave it out to draw from all of Paddle's")
    return [name for name in DTYPES if name in names]
