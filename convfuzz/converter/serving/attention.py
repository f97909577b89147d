"""Spares attention the copies of its keys, and the passes over its scores, that change nothing."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import Key, Op, is_float32, key, kind
from convfuzz.converter.tensor.dtypes import cast

_MOST_SCORES, _MOST_PARTS = 2_000_000, 16


def fold_transposes(ops: Iterable[Op]) -> None:
    """Two in a row become one, and a product reads its keys as they lie."""
    for op in program.walk(ops):
        if kind(op) == "transpose":
            if kind(inner := op.operand_source(0).get_defining_op()) == "transpose":
                order = [inner.attrs()["perm"][axis] for axis in op.attrs()["perm"]]
                program.replace(op, lambda _, i=inner, o=order: _moved(i.operand_source(0), o))
        elif kind(op) == "matmul" and is_float32(op.result(0)) and not op.attrs()["transpose_y"]:
            _read_as_they_lie(op)


def _moved(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else _C_ops.transpose(x, order)


def _read_as_they_lie(product: Op) -> None:
    keys, factor = program.with_number(product.operand_source(1), "multiply")
    # Nothing after a softmax hangs on the last bit of a score, so the queries may take the factor.
    if keys is None or not 2**-8 < factor <= 1 or not program.feeds_a_softmax(product.result(0)):
        keys, factor = product.operand_source(1), 1
    if kind(source := keys.get_defining_op()) != "transpose" or keys.ndim < 3:
        return
    *leading, rows, columns = source.attrs()["perm"]
    if rows != keys.ndim - 1 or keys.shape[-2] < 2:
        return

    def build(queries: Tensor, _: Tensor) -> Tensor:
        if factor != 1:
            queries = _C_ops.multiply(queries, paddle.full([], factor, queries.dtype))
        lying = _moved(source.operand_source(0), [*leading, columns, rows])
        return _C_ops.matmul(queries, lying, product.attrs()["transpose_x"], True)

    program.replace(product, build)


def split_queries(ops: Iterable[Op]) -> None:
    """Scores that outgrow the cache are computed for some of the queries at a time.

    The system also maps a block of that size afresh on each run, which takes longer than a softmax.
    """
    for op in [op for op in program.walk(ops) if kind(op) == "softmax"]:
        scores, readers = op.operand_source(0), program.readers(op.result(0))
        parts = math.prod(scores.shape[1:]) // _MOST_SCORES if -1 not in scores.shape[1:] else 0
        first = scores.get_defining_op()
        if parts < 2 or [kind(first), *map(kind, readers)] != ["matmul", "matmul"]:
            continue
        queries = first.operand_source(0)
        plain = queries.ndim == readers[0].result(0).ndim == scores.ndim > 2
        plain &= not first.attrs()["transpose_x"]
        if plain and op.attrs()["axis"] == -1 and _weighs_rows(readers[0], op.result(0)):
            _by_parts(first, readers[0], min(parts, _MOST_PARTS))


def _by_parts(first: Op, second: Op, parts: int) -> None:
    (queries, keys), flips = (
        first.operands_source(),
        [op.attrs()["transpose_y"] for op in (first, second)],
    )
    axis, count = queries.ndim - 2, queries.shape[-2]
    step = math.ceil(count / parts)

    def attended(start: int, values: Tensor) -> Tensor:
        rows = _C_ops.slice(queries, [axis], [start], [min(start + step, count)], [1], [])
        weights = _C_ops.softmax(_C_ops.matmul(rows, keys, False, flips[0]), -1)
        return _C_ops.matmul(weights, values, False, flips[1])

    starts = range(0, count, step)
    program.replace(second, lambda _, v: _C_ops.concat([attended(n, v) for n in starts], axis))


def bare_softmaxes(ops: Iterable[Op], filled: Collection[Key]) -> set[Key]:
    """Finds those whose kernel may be wrong on a row that is not finite, and returns them.

    Such a row's weights go into one row of a product, which is shorter and is put right instead.
    """
    bare: set[Key] = set()
    for op in [op for op in program.walk(ops) if kind(op) == "softmax"]:
        x, y = op.operand_source(0), op.result(0)
        if not is_float32(y) or (min(y.shape, default=0) < 1 and key(y) not in filled):
            continue
        weights = _without_nan(y)
        readers = program.readers(weights)
        if [*map(kind, readers)] != ["matmul"] or not _weighs_rows(readers[0], weights):
            continue
        _mend_rows(readers[0], x, y, zeroed=weights is not y)
        bare.add(key(y))
    return bare


def _mend_rows(product: Op, scores: Tensor, softmax: Tensor, zeroed: bool) -> None:
    """Divides each row that is not finite by NaN, or by infinity if its weights are to be zero."""

    def mended(y: Tensor) -> Tensor:
        finite = cast(_C_ops.isfinite(_C_ops.amax(scores, [-1], True)), paddle.float32)
        divisors = _C_ops.reciprocal(finite) if zeroed else _C_ops.divide(finite, finite)
        return _C_ops.divide(y, divisors)

    if zeroed:
        program.feed(product.operand(0), lambda _: _C_ops.relu(softmax))
    program.follow(product.result(0), mended)


def _weighs_rows(product: Op, weights: Tensor) -> bool:
    left, right = product.operands_source()
    plain = not product.attrs()["transpose_x"] and min(left.ndim, right.ndim) > 1
    return plain and not right.is_same(weights)


def _without_nan(y: Tensor) -> Tensor:
    """`where(isnan(y), 0, y)` if nothing else reads `y`, as PyTorch writes it. Else `y`."""
    readers = {kind(op): op for op in program.readers(y)}
    if readers.keys() != {"isnan", "where"} or len(program.readers(y)) != 2:
        return y
    condition, zeros, kept = readers["where"].operands_source()
    test = readers["isnan"].result(0)
    fits = condition.is_same(test) and len(program.readers(test)) == 1 and kept.is_same(y)
    source = zeros.get_defining_op()
    is_zero = kind(source) == "expand" and program.number(source.operand_source(0)) == 0
    return readers["where"].result(0) if fits and is_zero else y
