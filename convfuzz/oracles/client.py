"""Asks the two oracles in their sandbox. What their answers are worth is for verdicts/ to say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from convfuzz.converter.frontend.graphs import copy_of, graphs, nodes_of
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, Spoils, known_defect, spoiled
from convfuzz.oracles.rewrites import retyping
from convfuzz.sandbox import wire
from convfuzz.sandbox.process import MEMORY, CallError, Sandbox
from convfuzz_schemas import op_name
from convfuzz_strategies.cases.concrete import known_tensors, view_of
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.registry import free_result, rounding_of
from convfuzz_strategies.traits.view import NodeView, Tensor

_NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)
_LEAST_SECONDS = 10.0


@dataclass(frozen=True, eq=False)
class Answer:
    oracle: str
    results: list[np.ndarray]
    model: bytes
    """The model with typed outputs."""
    spoils: Spoils | None = None
    """What a known defect takes from it."""


@dataclass(frozen=True)
class Noise:
    """What to add wherever a node of a model rounds."""

    sizes: Mapping[str, float]
    """Relative to each value, by dtype."""
    spare_whole: bool = False
    """Whether whole numbers stay as they are, since real models count with floats."""
    keeps_signs: bool = False
    """Whether values near zero get no more than their share, so that a root of one stays real."""


class Oracles:
    def __init__(self, timeout: float = _LEAST_SECONDS, memory: int = MEMORY) -> None:
        self._timeout = max(timeout, _LEAST_SECONDS)
        self.sandbox = Sandbox("convfuzz.oracles.service", (), None, memory)
        self._ahead: dict[Case, Answer | CallError] = {}

    def ask(
        self,
        oracle: str,
        model: bytes,
        feeds: Mapping[str, np.ndarray],
        jitter: dict[str, Any] | None = None,
    ) -> Answer | CallError:
        arguments = oracle, model, _packed(feeds), jitter
        return _answer(
            oracle, model, self.sandbox.call("answer", *arguments, timeout=self._timeout)
        )

    def ask_again(
        self, oracle: str, model: bytes, feeds: Mapping[str, np.ndarray]
    ) -> list[np.ndarray] | None:
        """For the same model on many inputs. None if the oracle gives no answer."""
        reply = self.sandbox.call("again", oracle, model, _packed(feeds), timeout=self._timeout)
        return None if isinstance(reply, CallError) else [wire.unpacked(item) for item in reply]

    def answer(self, oracle: str, case: Case) -> Answer | CallError:
        """An oracle's answer to a case, whatever its defects."""
        kept = self._ahead.pop(case, None) if oracle == RUNTIME else None
        answer = kept or self.ask(oracle, case.serialized, case.feeds)
        if isinstance(answer, CallError) and oracle == RUNTIME:
            answer = self._in_float32(case) or answer
        return answer

    def ask_ahead(self, cases: Iterable[Case]) -> None:
        """Keep onnxruntime's answers to these cases, in place of any that were kept before."""
        calls = (call for case in cases for call in (*case.earlier, case))
        sound = [call.plain for call in calls if not known_defect(RUNTIME, call.nodes)]
        asked = [(RUNTIME, case.serialized, _packed(case.feeds)) for case in sound]
        replies = self.sandbox.call_each("answer", asked, self._timeout)
        self._ahead = {
            case: _answer(RUNTIME, case.serialized, reply)
            for case, reply in zip(sound, replies, strict=True)
        }

    def typed_ahead(self, case: Case) -> bytes | None:
        """Its model with typed outputs, if an answer is kept for it."""
        answer = self._ahead.get(case)
        return answer.model if isinstance(answer, Answer) else None

    def partial_answer(self, oracle: str, case: Case) -> Answer | None:
        """The answer of an oracle whose known defects spoil only a part of it."""
        spoils = spoiled(oracle, case)
        answer = self.answer(oracle, case) if spoils else None
        return replace(answer, spoils=spoils) if isinstance(answer, Answer) else None

    def typed(self, case: Case) -> bytes | None:
        """The model with typed outputs, where no answer counts. None if it is not valid.

        An output has no shape if neither shape inference nor a defective oracle gives its rank.
        """
        if all(output.HasField("type") for output in case.model.graph.output):
            return case.serialized
        reply = self.sandbox.call("typed", case.serialized, timeout=self._timeout)
        if isinstance(reply, CallError):
            return None
        if not has_ranks(reply):
            answers = (self.answer(oracle, case) for oracle in (RUNTIME, REFERENCE))
            return next((item.model for item in answers if isinstance(item, Answer)), bytes(reply))
        return bytes(reply)

    def objection(self, model: bytes) -> str:
        """What ONNX's checker and its shape inference find wrong with a model, if anything."""
        reply = self.sandbox.call("objection", model, timeout=self._timeout)
        return "" if isinstance(reply, CallError) else str(reply)

    def whole_views(self, case: Case, nodes: Sequence[onnx.NodeProto]) -> list[NodeView]:
        """With the values that other nodes compute for these. Empty if no oracle gives those."""
        model, tensors = copy_of(case.model), known_tensors(case.model, case.feeds)
        names = list(dict.fromkeys(x for n in nodes for x in n.input if x and x not in tensors))
        del model.graph.output[:]
        for name in names:
            model.graph.output.add(name=name).type.SetInParent()
        answers = (self.ask(o, model.SerializeToString(), case.feeds) for o in (RUNTIME, REFERENCE))
        if not names or not (answer := next((a for a in answers if isinstance(a, Answer)), None)):
            return []
        tensors |= {n: Tensor(n, x, "computed") for n, x in zip(names, answer.results, strict=True)}
        return [*filter(None, (view_of(node, case.opset, tensors) for node in nodes))]

    def in_float64(self, case: Case, first: str) -> list[np.ndarray] | None:
        model, feeds = retyping.retyped(case.model, case.feeds, _NARROW, TensorProto.DOUBLE)
        retyping.stash_exactly(model)
        for oracle in dict.fromkeys([first, RUNTIME, REFERENCE]):
            if not known_defect(oracle, case.nodes):
                answer = self.ask(oracle, _loosely_typed(model), feeds)
                if isinstance(answer, Answer):
                    return answer.results
        return None

    def with_noise(
        self, case: Case, first: str, noise: Noise, bounds: tuple[int, int], seed: int
    ) -> list[np.ndarray] | None:
        """An oracle's results with noise that is uniform within these multiples of its size."""
        _, *bodies = graphs(case.model.graph)
        inner = [*bodies, *case.model.functions]
        tested = {node.op for node in case.nodes} | {op_name(n) for g in inner for n in g.node}
        ops = {node.op_type: op_name(node, case.opset) for node in nodes_of(case.model)}
        jitter = {
            "rounding": {k: rounding_of(op) if op in tested else "exact" for k, op in ops.items()},
            "exempt": {t.name for node in case.nodes for t in node.inputs if t and t.parameter},
            "sizes": dict(noise.sizes),
            "spare_whole": noise.spare_whole,
            "keeps_signs": noise.keeps_signs,
            "bounds": bounds,
            "seed": seed,
        }
        # A defective reference would pass off its own wrong results as the spread of rounding.
        for oracle in [first] if known_defect(REFERENCE, case.nodes) else [first, REFERENCE]:
            answer = self.ask(oracle, case.serialized, case.feeds, jitter)
            if isinstance(answer, Answer):
                return answer.results
            # Noise that breaks a loaded model breaks it on the far slower reference too.
            if oracle == REFERENCE or (answer.how == "raised" and answer.function == "answer"):
                break
        wide = self._widened(case, jitter)
        return wide.results if wide else None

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
        if len(case.nodes) != 1:
            return None
        (node,) = case.nodes
        if rounding_of(node.op) == "exact" or free_result(node):
            return None
        if not any(array.dtype.name == "bfloat16" for array in node.arrays):
            return None
        model, feeds = retyping.retyped(
            case.model, case.feeds, [TensorProto.BFLOAT16], TensorProto.FLOAT
        )
        if jitter:
            jitter = jitter | {"sizes": jitter["sizes"] | {"float32": jitter["sizes"]["bfloat16"]}}
        wide = self.ask(RUNTIME, model.SerializeToString(), feeds, jitter)
        return None if isinstance(wide, CallError) else wide


def _packed(feeds: Mapping[str, np.ndarray]) -> dict[str, wire.Packed]:
    return {name: wire.packed(array) for name, array in feeds.items()}


def _answer(oracle: str, model: bytes, reply: Any) -> Answer | CallError:
    if isinstance(reply, CallError):
        return reply
    return Answer(oracle, [wire.unpacked(item) for item in reply[0]], reply[1] or model)


def has_ranks(model: bytes) -> bool:
    outputs = onnx.ModelProto.FromString(model).graph.output
    return all(output.type.tensor_type.HasField("shape") for output in outputs)


def _loosely_typed(model: onnx.ModelProto) -> bytes:
    """With empty output types, the model is not checked: the reference takes any dtype."""
    model = copy_of(model)
    for output in model.graph.output:
        output.type.SetInParent()
    return model.SerializeToString()
