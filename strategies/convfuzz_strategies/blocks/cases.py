"""A block as a case of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.seeded import NODE, Builder
from convfuzz_strategies.drawing.choices import Chooser
from convfuzz_strategies.drawing.graph import Case, GraphDraw
from convfuzz_strategies.graphs.grower import Evaluate, Growth
from convfuzz_strategies.patterns.sketch import idiom_traits


def lone_block(
    name: str, opsets: Sequence[int], dtypes: Sequence[str], evaluators: Sequence[Evaluate]
) -> Builder:
    idiom = blocks()[name].idiom
    usable = [opset for group in idiom.versions(opsets).values() for opset in group]

    def build(chooser: Chooser) -> Case:
        graph = GraphDraw(chooser, chooser.pick("opset", usable), dtypes, grown=True)
        growth = Growth(graph, evaluators)
        drawn = growth.add_block(name, NODE)
        traits = idiom_traits(idiom, graph.opset, {"x": drawn.first}, (), drawn.facts)
        return replace(growth.case(), pattern=name, traits=traits)

    return build
