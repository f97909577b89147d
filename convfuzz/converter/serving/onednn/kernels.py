"""Applies the table of workarounds to a program."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from convfuzz.converter.serving import program
from convfuzz.converter.serving.onednn.site import Context, Site
from convfuzz.converter.serving.onednn.workarounds import WORKAROUNDS, Workaround
from convfuzz.converter.serving.program import Key, Op, is_float32, kind


def keep_from_kernels(
    ops: Iterable[Op], filled: Collection[Key], may_drop_nan: Collection[Key], differentiable: bool
) -> None:
    ops = list(ops)
    context = Context(filled, program.constant_ids(ops), may_drop_nan, differentiable)
    # Backwards, so that an op is judged by the operands that it was traced with.
    for op in reversed(list(program.walk(ops))):
        floats = op.num_results() and is_float32(op.result(0))
        if floats and all(map(context.ignores_the_sign_of_zero, op.result(0).all_used_ops())):
            context.unsigned_zeros.add(op.id())
        if workaround := _first_that_fits(Site(op, context)):
            workaround.rewrite(op)


def _first_that_fits(site: Site) -> Workaround | None:
    name = kind(site.op)
    for rule in WORKAROUNDS:
        if (
            name in rule.ops
            and (rule.dtype is None or rule.dtype == site.dtype)
            and rule.when(site)
        ):
            return rule
    return None
