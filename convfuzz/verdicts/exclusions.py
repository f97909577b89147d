"""Which outputs of any model the spec leaves open, by the exclusions that its nodes fall under."""

from __future__ import annotations

from dataclasses import dataclass

from convfuzz.oracles.client import Oracles
from convfuzz_schemas import op_name
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.exclusions.table import excluded, exclusions_of
from convfuzz_strategies.graphs.walking import reads
from convfuzz_strategies.traits.view import NodeView


@dataclass(frozen=True)
class Open:
    reason: str
    outputs: tuple[int, ...]
    """The places of the model's outputs whose values are open."""
    only_values: bool
    """If not, a target may give those outputs any shape, or raise."""


def left_open(oracles: Oracles, case: Case) -> Open | None:
    """None if no node of the main graph falls under an exclusion, or no output depends on one."""
    found = [(node, entry) for node in _whole_views(oracles, case) if (entry := excluded(node))]
    names = {name for node, entry in found for name in entry.opens(node)}
    for node in case.model.graph.node if names else ():
        if not names.isdisjoint(reads(node)):
            names.update(filter(None, node.output))
    outputs = tuple(i for i, output in enumerate(case.model.graph.output) if output.name in names)
    if not outputs:
        return None
    view, entry = min(found, key=lambda pair: pair[1].only_values)
    return Open(f"{view.op} has {entry.what}: {entry.why}", outputs, entry.only_values)


def _takes_sequences(op: str) -> bool:
    """An oracle gives only tensors."""
    return op == "Loop" or not any(entry.holds for entry in exclusions_of(op))


def _whole_views(oracles: Oracles, case: Case) -> list[NodeView]:
    """Of the nodes that have exclusions, with an oracle's values for what other nodes compute."""
    views = [view for view in case.nodes if exclusions_of(view.op)]
    if not any(view.partial for view in views):
        return views
    ops = {view.op for view in views if not _takes_sequences(view.op)}
    nodes = [node for node in case.model.graph.node if op_name(node, case.opset) in ops]
    return [*oracles.whole_views(case, nodes), *views]
