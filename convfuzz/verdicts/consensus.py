"""Asks the two oracles, and settles what the right result of a case is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from convfuzz.converter.frontend.graphs import copy_of, graphs, nodes_of
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, known_defect
from convfuzz.oracles.rewrites import retyping
from convfuzz.sandbox import wire
from convfuzz.sandbox.process import MEMORY, CallError, Sandbox
from convfuzz.targets.target import Target
from convfuzz.verdicts import rounding
from convfuzz.verdicts.differences import difference, layout_difference
from convfuzz.verdicts.tolerance import TOLERANCES, Tolerance
from convfuzz.verdicts.verdict import Arrays, Kind
from convfuzz_strategies.graph import Case
from convfuzz_strategies.registry import free_result, rounding_of
from convfuzz_strategies.schemas import onnx_type
from convfuzz_strategies.view import NodeView

_LAST_BIT = {"float64": 2.3e-16, "float32": 1.2e-7, "float16": 1e-3, "bfloat16": 8e-3}
_NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)
_FLOAT_NAMES = {onnx_type(name): name for name in TOLERANCES}
_INNER_TYPES = ("stash_type", "softmax_precision")
_LEAST_SECONDS = 10.0


@dataclass(frozen=True, eq=False)
class Answer:
    oracle: str
    results: Arrays
    model: bytes
    """The model with typed outputs."""


@dataclass
class Poll:
    """The oracles' answers to one case, so far."""

    answers: list[Answer] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    """What each oracle that was asked said."""
    dispute: str = ""

    @property
    def settled(self) -> bool:
        return bool(self.answers) and not self.dispute

    @property
    def reason(self) -> str:
        if self.dispute:
            return f"the oracles disagree: {self.dispute}"
        return "; ".join(f"{oracle} {note}" for oracle, note in self.notes.items())


def is_scaled(case: Case) -> bool:
    """Whether errors count relative to the scale of a tensor, rather than to each element."""
    if case.pattern:  # These only move data.
        return False
    return len(case.nodes) != 1 or rounding_of(case.nodes[0].op) == "sums"


def is_exact(case: Case) -> bool:
    return all(rounding_of(node.op) == "exact" for node in case.nodes)


def is_free(case: Case) -> bool:
    return len(case.nodes) == 1 and free_result(case.nodes[0]) is not None


def _as_coarse_as_inner_types(case: Case, errors: Mapping[str, float]) -> dict[str, float]:
    """A node that is told to compute in a narrower type may show that type's errors."""
    inner = (node.get(name) for node in case.nodes for name in _INNER_TYPES)
    least = max((errors[_FLOAT_NAMES[kind]] for kind in inner if kind in _FLOAT_NAMES), default=0)
    return {name: max(error, least) for name, error in errors.items()}


def _has_inexact_default(node: NodeView) -> bool:
    """A default that the spec gives as 0.2 may be read as that, or as the float32 next to it."""
    omitted = (
        a.default for name, a in node.schema.attributes.items() if name not in node.attributes
    )
    return any(isinstance(value, float) and (value * 1024) % 1 for value in omitted)


class Oracles:
    def __init__(self, target: Target, memory: int = MEMORY) -> None:
        self._timeout = max(target.timeout, _LEAST_SECONDS)
        self._overrides = target.tolerances
        self.sandbox = Sandbox("convfuzz.oracles.service", (), None, memory)
        self._ahead: dict[Case, Poll] = {}

    def tolerance(self, case: Case) -> Tolerance:
        errors = _as_coarse_as_inner_types(case, {**TOLERANCES, **self._overrides})
        if any(map(_has_inexact_default, case.nodes)):
            errors["float64"] = max(errors["float64"], 2 * _LAST_BIT["float32"])
        return Tolerance(
            "free" if is_free(case) else "scale" if is_scaled(case) else "element", errors
        )

    def ask(
        self,
        oracle: str,
        model: bytes,
        feeds: Mapping[str, np.ndarray],
        jitter: dict[str, Any] | None = None,
    ) -> Answer | CallError:
        packed = {name: wire.packed(array) for name, array in feeds.items()}
        reply = self.sandbox.call("answer", oracle, model, packed, jitter, timeout=self._timeout)
        if isinstance(reply, CallError):
            return reply
        return Answer(oracle, [wire.unpacked(item) for item in reply[0]], reply[1] or model)

    def ask_again(
        self, oracle: str, model: bytes, feeds: Mapping[str, np.ndarray]
    ) -> Arrays | None:
        """For the same model on many inputs. None if the oracle gives no answer."""
        packed = {name: wire.packed(array) for name, array in feeds.items()}
        reply = self.sandbox.call("again", oracle, model, packed, timeout=self._timeout)
        return None if isinstance(reply, CallError) else [wire.unpacked(item) for item in reply]

    def consult(self, oracle: str, case: Case, poll: Poll) -> None:
        """Add an oracle's vote to the poll, unless it has been asked or has a known defect here."""
        if oracle in poll.notes:
            return
        if reason := known_defect(oracle, case.nodes):
            poll.notes[oracle] = f"has a known defect ({reason})"
            return
        answer = self.ask(oracle, case.serialized, case.feeds)
        if isinstance(answer, CallError) and oracle == RUNTIME:
            answer = self._in_float32(case) or answer
        if isinstance(answer, CallError):
            poll.notes[oracle] = f"gave no answer ({' '.join(str(answer).split())[:300]})"
            return
        free = free_result(case.nodes[0]) if len(case.nodes) == 1 else None
        if free and (problem := free.check(case.nodes[0], answer.results)):
            poll.notes[oracle] = f"broke the spec ({problem})"
            return
        if case.expected is not None:
            # An oracle vouches that the nodes encode the idiom, and the idiom gives the result.
            if found := difference(answer.results, case.expected, self.tolerance(case)):
                poll.notes[oracle] = f"differs from the pattern's own result ({found.message})"
                return
            answer = Answer(oracle, list(case.expected), answer.model)
        poll.notes[oracle] = "answered"
        poll.answers.append(answer)
        if len(poll.answers) == 2:
            poll.dispute = self._dispute(case, *poll.answers)

    def first_vote(self, case: Case) -> Poll:
        """A poll in which onnxruntime has been consulted."""
        poll = self._ahead.pop(case, None) or Poll()
        self.consult(RUNTIME, case, poll)
        return poll

    def ask_ahead(self, cases: Iterable[Case]) -> None:
        """Keep the first vote on each of these cases, in place of any that were kept before."""
        self._ahead = {case: self.first_vote(case) for case in cases}

    def _in_float32(self, case: Case) -> Answer | None:
        """onnxruntime's results for a bfloat16 node, which it lacks, computed wide and rounded."""
        if (wide := self._widened(case)) is None:
            return None
        packed = [wire.packed(array) for array in wide.results]
        reply = self.sandbox.call("narrowed", case.serialized, packed, timeout=self._timeout)
        if isinstance(reply, CallError):
            return None
        return Answer(RUNTIME, [wire.unpacked(item) for item in reply[0]], reply[1])

    def _widened(self, case: Case, jitter: dict[str, Any] | None = None) -> Answer | None:
        """onnxruntime's float32 results for a bfloat16 node, with any noise at bfloat16's size."""
        if len(case.nodes) != 1 or is_exact(case) or is_free(case):
            return None
        if not any(array.dtype.name == "bfloat16" for array in case.nodes[0].arrays):
            return None
        model, feeds = retyping.retyped(
            case.model, case.feeds, [TensorProto.BFLOAT16], TensorProto.FLOAT
        )
        if jitter:
            jitter = jitter | {"sizes": jitter["sizes"] | {"float32": jitter["sizes"]["bfloat16"]}}
        wide = self.ask(RUNTIME, model.SerializeToString(), feeds, jitter)
        return None if isinstance(wide, CallError) else wide

    def _dispute(self, case: Case, first: Answer, second: Answer) -> str:
        if is_free(case):
            found = layout_difference(first.results, second.results)
        else:
            found = difference(first.results, second.results, self.tolerance(case))
        if found is None:
            return ""
        if found.kind == Kind.VALUE and self.only_rounding(case, first.results, second):
            return ""
        return f"for {first.oracle} against the {second.oracle}, {found.message}"

    def only_rounding(self, case: Case, actual: Arrays, answer: Answer) -> bool:
        """Whether values past the tolerance are within a small multiple of the oracle's error."""
        if is_exact(case):
            return False
        precise = self._precise(case, answer.oracle) if len(case.nodes) == 1 else None
        tolerance = self.tolerance(case)
        if rounding.within_own_error(actual, answer.results, precise, [], tolerance):
            return True
        reruns = (
            self._reruns(case, answer.oracle, _LAST_BIT, [(-1, 1)] * 3) if is_scaled(case) else []
        )
        return rounding.within_own_error(actual, answer.results, precise, reruns, tolerance)

    def unsettled(self, case: Case, actual: Arrays, answer: Answer) -> bool:
        """Whether errors within the tolerance, made inside the model, could give `actual`."""
        if is_exact(case) or not is_scaled(case) or len(actual) != len(answer.results):
            return False
        # One node's inputs are exact, so only its own last bits may tip it over a threshold.
        few_bits = {dtype: 4 * size for dtype, size in _LAST_BIT.items()}
        sizes = few_bits if len(case.nodes) == 1 else TOLERANCES
        reruns = self._reruns(case, answer.oracle, sizes, [(1, 1), (-1, -1), *[(-1, 1)] * 6])
        return rounding.unsettled(actual, answer.results, reruns)

    def _precise(self, case: Case, oracle: str) -> Arrays | None:
        model, feeds = retyping.retyped(case.model, case.feeds, _NARROW, TensorProto.DOUBLE)
        retyping.stash_exactly(model)
        for candidate in dict.fromkeys([oracle, RUNTIME, REFERENCE]):
            if not known_defect(candidate, case.nodes):
                answer = self.ask(candidate, _loosely_typed(model), feeds)
                if isinstance(answer, Answer):
                    return answer.results
        return None

    def _reruns(
        self, case: Case, oracle: str, sizes: Mapping[str, float], bounds: list[tuple[int, int]]
    ) -> list[Arrays]:
        """The oracle's results with noise of these relative sizes wherever a node rounds."""
        _, *bodies = graphs(case.model.graph)
        tested = {node.op for node in case.nodes} | {n.op_type for g in bodies for n in g.node}
        jitter = {
            "rounding": {
                node.op_type: rounding_of(node.op_type) if node.op_type in tested else "exact"
                for node in nodes_of(case.model)
            },
            "exempt": {t.name for node in case.nodes for t in node.inputs if t and t.parameter},
            "sizes": _as_coarse_as_inner_types(case, sizes),
            "spare_whole": sizes is _LAST_BIT and len(case.nodes) > 1,
        }
        # A defective reference would pass off its own wrong results as the spread of rounding.
        candidates = [oracle] if known_defect(REFERENCE, case.nodes) else [oracle, REFERENCE]
        reruns = []
        for trial, bound in enumerate(bounds):
            settings = jitter | {"bounds": bound, "seed": trial}
            for candidate in dict.fromkeys(candidates):
                answer = self.ask(candidate, case.serialized, case.feeds, settings)
                if isinstance(answer, Answer):
                    reruns.append(answer.results)
                    break
            else:
                if wide := self._widened(case, settings):
                    reruns.append(wide.results)
        return reruns

    def agree_in_float32(self, case: Case) -> bool:
        """Whether both oracles give one answer to a float64 case once it is made float32."""
        model, feeds = retyping.retyped(
            case.model, case.feeds, [TensorProto.DOUBLE], TensorProto.FLOAT
        )
        narrow = Case(model, feeds, case.nodes)
        first, second = (self.ask(o, narrow.serialized, feeds) for o in (RUNTIME, REFERENCE))
        if isinstance(first, CallError) or isinstance(second, CallError):
            return False
        return not self._dispute(narrow, first, second)


def _loosely_typed(model: onnx.ModelProto) -> bytes:
    """With empty output types, the model is not checked: the reference takes any dtype."""
    model = copy_of(model)
    for output in model.graph.output:
        output.type.SetInParent()
    return model.SerializeToString()
