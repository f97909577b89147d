"""Records as JSON and back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import pydantic

from convfuzz.triage.finding import Finding
from convfuzz.triage.sighting import Sighting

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


def sighting_fields(seen: Sighting) -> dict[str, Any]:
    return {**plain(seen), **plain(seen.place)}


def finding_fields(finding: Finding) -> dict[str, Any]:
    """A finding, its sighting and its place are stored side by side, as every release has."""
    return {**plain(finding), **sighting_fields(finding.seen)}


def finding_of(fields: dict[str, Any], seen: dict[str, Any]) -> Finding:
    """Raises ValueError, KeyError or TypeError if they are no such records."""
    # Before folder format 3, these two went by other marks.
    trigger = {"graph": "+" in fields["trigger"]["scope"], **fields["trigger"]}
    regression = {"before": "gets it right"} if seen.get("lost") else None
    sighting = {"regression": regression, **seen, "place": seen}
    finding: Finding = _adapter(Finding).validate_python(
        {**fields, "trigger": trigger, "seen": sighting}
    )
    return finding
