"""Lays a graph out in layers, from its inputs down to its outputs, for the page to draw as SVG."""

from __future__ import annotations

import itertools
import statistics
import unicodedata
from dataclasses import dataclass, field

from convfuzz.reporting.words import printable
from convfuzz_server import schemas

_LETTER, _LINE, _PADDING = 7.4, 17, 10
_GAP_ACROSS, _GAP_DOWN, _MARGIN = 18, 34, 6
_LONGEST_LABEL = 30
_MOST_ATTRIBUTES = 5


@dataclass(eq=False)
class Box:
    kind: str
    """input, constant, node, blamed, output, or bend: a place for an edge to pass a layer."""
    lines: list[str]
    sources: list[Box] = field(default_factory=list)
    layer: int = 0
    x: float = 0
    """Its centre."""
    y: float = 0
    """Its top."""

    @property
    def width(self) -> float:
        return max((_letters(line) * _LETTER + 2.4 * _PADDING for line in self.lines), default=0)

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + _PADDING


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    edges: list[str]
    """SVG paths."""


def _letters(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def _box(kind: str, *lines: str, sources: list[Box] | None = None) -> Box:
    texts = [" ".join(printable(line).split()) for line in lines if line]
    short = [t if len(t) <= _LONGEST_LABEL else t[: _LONGEST_LABEL - 1] + "…" for t in texts]
    layer = max((source.layer + 1 for source in sources or ()), default=0)
    return Box(kind, short or [" "], sources or [], layer)


def _boxes(case: schemas.Case) -> list[Box]:
    fed = [tensor.name for tensor in case.inputs if tensor.role == "input"]
    makers = {name: _box("input", name, case.types.get(name, "")) for name in fed}
    boxes = list(makers.values())

    def maker(name: str) -> Box:
        if name not in makers:
            makers[name] = _box("constant", name, case.types.get(name, ""))
            boxes.append(makers[name])
        return makers[name]

    for node in case.nodes:
        lines = [f"{name} = {value}" for name, value in node.attributes.items()]
        if len(lines) > _MOST_ATTRIBUTES:
            lines[_MOST_ATTRIBUTES - 1 :] = [f"and {len(lines) - _MOST_ATTRIBUTES + 1} more"]
        sources = [maker(name) for name in (*node.inputs, *node.captures) if name]
        boxes.append(_box("blamed" if node.blamed else "node", node.op, *lines, sources=sources))
        makers |= dict.fromkeys(node.outputs, boxes[-1])
    for name in case.outputs:
        sources = [maker(name)]
        boxes.append(_box("output", name, case.types.get(name, ""), sources=sources))
    return boxes


def _layers(boxes: list[Box]) -> list[list[Box]]:
    """With a bend wherever an edge passes a layer, so that no edge runs behind a box."""
    for box in boxes:
        if not box.sources:  # It sits just above the first that reads it.
            box.layer = min((b.layer - 1 for b in boxes if box in b.sources), default=0)
    layers: list[list[Box]] = [[] for _ in range(max(box.layer for box in boxes) + 1)]
    for box in boxes:
        layers[box.layer].append(box)
        for index, source in enumerate(box.sources):
            for layer in range(source.layer + 1, box.layer):
                box.sources[index] = Box("bend", [], [box.sources[index]], layer)
                layers[layer].append(box.sources[index])
    # From the bottom up, each layer takes the order of the operands that it feeds.
    for below, above in itertools.pairwise(reversed(layers)):
        operands = [source for box in below for source in box.sources]
        above[:] = dict.fromkeys([*operands, *above])
    return layers


def _place(layer: list[Box]) -> None:
    """Side by side, and as a whole under what feeds them."""
    edge = 0.0
    for box in layer:
        box.x, edge = edge + box.width / 2, edge + box.width + _GAP_ACROSS
    pulls = [source.x - box.x for box in layer for source in box.sources]
    shift = statistics.fmean(pulls) if pulls else 0
    for box in layer:
        box.x += shift


def _path(box: Box, index: int) -> str:
    """The edge into one of a box's operands."""
    chain, count = [box.sources[index]], len(box.sources)
    while chain[0].kind == "bend":
        chain.insert(0, chain[0].sources[0])
    ports = min(box.width / count, 26)
    end = (box.x + (index - (count - 1) / 2) * ports, box.y - 1)
    points = [(chain[0].x, chain[0].y + chain[0].height)]
    points += [(bend.x, bend.y + down) for bend in chain[1:] for down in (-_LINE, 2 * _LINE)]
    path = "M{:.0f} {:.0f}".format(*points[0])
    for (x0, y0), (x1, y1) in itertools.pairwise([*points, (end[0], end[1] - 6)]):
        middle = (y0 + y1) / 2
        path += f"C{x0:.0f} {middle:.0f} {x1:.0f} {middle:.0f} {x1:.0f} {y1:.0f}"
    return f"{path}V{end[1]:.0f}"


def drawn(case: schemas.Case) -> Drawing:
    boxes, top = _boxes(case), float(_MARGIN)
    layers = _layers(boxes)
    for layer in filter(None, layers):
        _place(layer)
        height = max(box.height for box in layer)
        for box in layer:
            box.y = top + (height - box.height) / 2
        top += height + _GAP_DOWN
    placed = [box for layer in layers for box in layer]
    left = min(box.x - box.width / 2 for box in placed) - _MARGIN
    for box in placed:
        box.x -= left
    width = max(box.x + box.width / 2 for box in placed) + _MARGIN
    edges = [_path(box, index) for box in boxes for index in range(len(box.sources))]
    return Drawing(width, top - _GAP_DOWN + _MARGIN, boxes, edges)
