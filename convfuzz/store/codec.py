"""Records as JSON and back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import pydantic

T = TypeVar("T")


_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = functools.cache(pydantic.TypeAdapter)


def plain(record: Any) -> Any:
    return _adapter(type(record)).dump_python(record, mode="json")


def encoded(record: Any) -> str:
    return _adapter(type(record)).dump_json(record).decode()


def decoded(kind: type[T], text: str | bytes) -> T:
    """Raises ValueError if the text is not such a record. Unknown keys are ignored."""
    record: T = _adapter(kind).validate_json(text)
    return record
