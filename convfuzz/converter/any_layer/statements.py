"""What Paddle's translator makes of `if`, `for`, `while` and `x.shape`, built as in any export.

Its own branches and loops lose empty tensors, and take a size that changes for a fixed one.
"""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any, NoReturn
from unittest.mock import patch

import paddle
from paddle import Tensor
from paddle.jit import dy2static
from paddle.jit.dy2static import convert_call_func, convert_operators
from paddle.pir import Value
from paddle.utils import gast

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.ops.sequences import concat_from_sequence, sequence_at
from convfuzz.converter.runtime.rank_search import start_again
from convfuzz.converter.sizes.arithmetic import Dim, Sym
from convfuzz.converter.tensor import control_flow, ragged
from convfuzz.converter.tensor.constants import at_the_start, constant
from convfuzz.converter.tensor.dims import dims, int_of
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.mode import by_the_user, joined
from convfuzz.converter.tensor.symbols import require, scalar

Names = Sequence[str] | None
_VALUE = ""
"""Stands among the variables for the value of `a if condition else b`."""
_DECLARED_SHAPE = Value.shape
_NUMBERS = {bool: paddle.bool, int: paddle.int64, float: paddle.float32}


Variable = tuple[CodeType, str]
"""The code of a branch or of a loop's body, and a name that it assigns."""


@contextmanager
def with_own_statements(needed: set[Variable]) -> Iterator[None]:
    """`needed` collects, over the attempts at a trace, the variables that `_Dropped` must spare."""
    own: dict[str, Any] = {
        "IfElse": partial(_if, needed),
        "While": partial(_while, needed),
        "Ld": _loaded,
    }
    own |= {"Call": _callee, "Indexable": _indexable, "Len": _length, "Shape": _shape}
    translate = dy2static.DygraphToStaticAst.get_static_ast
    with (
        patch.dict(vars(dy2static), own),
        patch("paddle.stack", _taking_lists(paddle.stack, stacks=True)),
        patch("paddle.concat", _taking_lists(paddle.concat, stacks=False)),
        patch.object(Value, "shape", property(_shape_for_the_reader)),
        patch.object(
            dy2static.DygraphToStaticAst,
            "get_static_ast",
            lambda self, tree: translate(self, _with_counters(tree)),
        ),
    ):
        yield


def _with_counters(tree: Any) -> Any:
    """Paddle counts a `range` in the loop's own variable, which the body may assign too."""
    for number, loop in enumerate([*gast.walk(tree)]):
        if isinstance(loop, gast.For) and isinstance(loop.target, gast.Name):
            name, loop.target.id = loop.target.id, f"__counter_{number}"
            loop.body[:0] = gast.parse(f"{name} = {loop.target.id}").body
    return tree


@dataclass(frozen=True)
class Items:
    """What a `for` goes through, of a length that may be known only at run time."""

    length: Dim
    item: Callable[[Any], Any]

    def __getitem__(self, index: Any) -> Any:
        return self.item(index)


def _indexable(items: Any, code: str | None = None) -> Any:
    if isinstance(items, itertools.count):
        raise UnsupportedError("a `for` over itertools.count cannot be exported; use `while`")
    if isinstance(items, Items | _List):
        return items
    return convert_operators.indexable(items, code)


def _length(items: Any) -> Any:
    if not isinstance(items, Items | _List):
        return convert_operators.convert_len(items)
    with joined():
        return _number(items.length)


def _callee(function: Any) -> Any:
    if str(getattr(function, "__module__", "")).startswith("convfuzz.converter."):
        return function
    return _zip if function is zip else convert_call_func.convert_call(function)


def _taking_lists(function: Callable[..., Tensor], stacks: bool) -> Callable[..., Tensor]:
    def join(*given: Any, **named: Any) -> Tensor:
        if not given or not isinstance(given[0], _List):
            return function(*given, **named)
        with joined():
            axis = given[1] if len(given) > 1 else named.get("axis", named.get("dim", 0))
            return concat_from_sequence(given[0], axis=axis, new_axis=stacks)

    return join


def _zip(*columns: Any, strict: bool = False) -> Any:
    if not columns or not all(isinstance(column, Items) for column in columns):
        return zip(*columns, strict=True) if strict else convert_operators.convert_zip(*columns)
    with joined():
        for column in columns:
            require(column.length == columns[0].length, "the scanned inputs differ in length")
    return Items(columns[0].length, lambda index: [column[index] for column in columns])


def _shape(x: Any) -> Any:
    if not isinstance(x, Value):
        return x.shape
    with joined():
        return [*map(_number, dims(x))]


def _shape_for_the_reader(x: Value) -> Any:
    """Paddle translates no lambda, and no code without a source file. They would read -1."""
    reader = sys._getframe(1).f_globals.get("__name__", "")
    is_a_library = reader.split(".")[0] in ("paddle", "convfuzz") or reader.endswith(".lowerings")
    return _DECLARED_SHAPE.fget(x) if is_a_library else _shape(x)


def _number(dim: Dim) -> Tensor | int:
    return scalar(dim) if isinstance(dim, Sym) else dim


@dataclass(frozen=True)
class _Dropped:
    """In place of a variable whose dtype or rank hangs on the way taken. Few are read again."""

    variable: Variable
    needed: set[Variable]

    def recover(self) -> NoReturn:
        self.needed.add(self.variable)
        start_again()


def _loaded(value: Any) -> Any:
    if isinstance(value, _Dropped):
        value.recover()
    return convert_operators.convert_load(value)


class _List(ragged.Ragged):
    """A list whose length only the running model knows."""

    def __getitem__(self, index: Tensor | int) -> Tensor:
        with joined():
            return sequence_at(self, index if isinstance(index, int) else int_of(index))

    def __iter__(self) -> NoReturn:
        raise UnsupportedError("a list whose length the inputs decide must be stacked first")

    def append(self, x: Tensor) -> None:
        with joined():
            vars(self).update(vars(self.spliced(self.length, self.length, [x])))


def _carried(value: Any) -> Any:
    """The variable as a branch or a loop passes it on."""
    if type(value) in _NUMBERS:
        return at_the_start(constant(value, _NUMBERS[type(value)]))
    if type(value) in (list, tuple) and all(isinstance(item, Value) for item in value):
        return list(value)
    if value is None or isinstance(value, Value | ragged.Ragged | ragged.Maybe):
        return value
    if isinstance(value, _Dropped):
        value.recover()
    raise UnsupportedError(
        "a variable that is read after a branch or a loop whose course the inputs decide must be "
        f"set on every way there, to a tensor, a number or a list of tensors; one is {value!r}"
    )


def _go_together(*values: Any) -> bool:
    if any(isinstance(value, _Dropped) for value in values):
        return False
    with suppress(ModelError, UnsupportedError):
        kinds = [ragged.kind_of(_carried(value)) for value in values]
        ragged.joined(kinds[0], kinds[-1])
        return True
    return False


def _variable(value: Any, name: str) -> Any:
    """The inverse of `_carried`."""
    if isinstance(value, ragged.Maybe) and name.startswith("__return_value"):
        return value.content  # It is None only until a `return` is reached.
    return _List(**vars(value)) if isinstance(value, ragged.Ragged) else value


def _is_unchanged(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) in _NUMBERS and a == b)


def _truth(condition: Any) -> Dim:
    if not isinstance(condition, Value):
        return bool(condition)
    with joined():
        return control_flow.truth(cast(condition, paddle.bool))


class _Variables:
    """Those that a statement assigns or appends to."""

    def __init__(
        self,
        needed: set[Variable],
        body: Callable[[], Any],
        get: Callable[[], Any],
        put: Callable[[Any], None],
        assigned: Names,
        appended: Names,
    ) -> None:
        self._needed, self._code, self._get, self._put = needed, body.__code__, get, put
        self._appended = appended or ()
        self.names = sorted({*(assigned or ()), *self._appended})

    def get(self) -> list[Any]:
        with patch.object(dy2static, "Ld", convert_operators.convert_load):
            return list(self._get() or ())

    def put(self, values: Sequence[Any]) -> None:
        if self.names:
            self._put(values)

    def run(self, function: Callable[[], Any], values: Sequence[Any]) -> Any:
        pairs = zip(self.names, values, strict=True)
        self.put([copy.copy(x) if name in self._appended else x for name, x in pairs])
        with by_the_user():
            return function()

    def are_passed_on(self, name: str, *values: Any) -> bool:
        return (self._code, name) in self._needed or _go_together(*values)

    def dropped(self, name: str) -> _Dropped:
        return _Dropped((self._code, name), self._needed)


def _if(
    needed: set[Variable],
    condition: Any,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    get: Callable[[], Any],
    put: Callable[[Any], None],
    return_name_ids: Names,
    push_pop_names: Names = None,
) -> Any:
    if not isinstance(truth := _truth(condition), Sym):
        return then() if truth else otherwise()
    variables = _Variables(needed, then, get, put, return_name_ids, push_pop_names)
    before, ends, after = variables.get(), list[dict[str, Any]](), dict[str, Any]()
    names = [*variables.names, _VALUE]

    def side(function: Callable[[], Any]) -> list[Any]:
        result = variables.run(function, before)
        ends.append(dict(zip(names, [*variables.get(), result], strict=True)))
        return list(ends[-1].values())

    def passed_on(values: list[Any]) -> list[Any]:
        # There is one end if the other side cannot run.
        for name, old in zip(names, [*before, None], strict=True):
            a, b = ends[0][name], ends[-1][name] if len(ends) > 1 else old
            if _is_unchanged(a, b):
                after[name] = a
            elif name != _VALUE and not variables.are_passed_on(name, a, ends[-1][name]):
                after[name] = variables.dropped(name)
        return [_carried(x) for name, x in zip(names, values, strict=True) if name not in after]

    with joined():
        results = control_flow.branch(truth, lambda: side(then), lambda: side(otherwise), passed_on)
    carried = [name for name in names if name not in after]
    after |= {name: _variable(x, name) for name, x in zip(carried, results, strict=True)}
    variables.put([after[name] for name in variables.names])
    return after[_VALUE]


class _ChangeError(Exception):
    """Names a loop's variables that a trip gives another dtype or rank."""


def _while(
    needed: set[Variable],
    condition: Callable[[], Any],
    body: Callable[[], Any],
    get: Callable[[], Any],
    put: Callable[[Any], None],
    return_name_ids: Names = None,
    push_pop_names: Names = None,
) -> None:
    while not isinstance(first := _truth(condition()), Sym):
        if not first:
            return None
        body()
    variables = _Variables(needed, body, get, put, return_name_ids, push_pop_names)
    pairs = zip(variables.names, variables.get(), strict=True)
    initial = {name: _carried(x) for name, x in pairs if variables.are_passed_on(name, x)}

    def values_of(state: list[Any]) -> list[Any]:
        given = {name: _variable(x, name) for name, x in zip(initial, state, strict=True)}
        return [given.get(name, variables.dropped(name)) for name in variables.names]

    def trip(_: Dim, state: list[Any]) -> control_flow.Trip:
        variables.run(body, values_of(state))
        after = dict(zip(variables.names, variables.get(), strict=True))
        pairs = zip(initial, state, strict=True)
        if changed := [n for n, old in pairs if not variables.are_passed_on(n, old, after[n])]:
            raise _ChangeError(*changed)
        proceed = _truth(variables.run(condition, list(after.values())))
        return control_flow.Trip([_carried(after[name]) for name in initial], (), proceed)

    while True:
        try:
            with joined():
                state, _ = control_flow.loop(None, first, list(initial.values()), trip)
            return variables.put(values_of(state))
        except _ChangeError as error:
            for name in error.args:
                del initial[name]
