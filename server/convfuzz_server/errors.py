"""The one way in which a request is turned down."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import pydantic

from convfuzz.errors import UsageError

T = TypeVar("T")

_MEANINGS = {
    400: "The body cannot be read.",
    404: "There is no such thing.",
    409: "Its present state does not allow that.",
    413: "The body is past the size limit.",
    422: "A value is wrong.",
    429: "Too much work is waiting; try again later.",
}


class Problem(pydantic.BaseModel):
    detail: str
    field: str | None = pydantic.Field(
        None, description="The first value that is wrong, if any is."
    )
    fields: dict[str, str] = pydantic.Field({}, description="What is wrong with each such value.")


class Refusal(Exception):
    def __init__(self, status: int, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.status, self.detail, self.fields = status, detail, {field: detail} if field else {}

    @classmethod
    def of_fields(cls, fields: dict[str, str]) -> Refusal:
        refusal = cls(422, next(iter(fields.values())))
        refusal.fields = fields
        return refusal


@contextlib.contextmanager
def refusing(status: int) -> Iterator[None]:
    """What the command line would call a usage error."""
    try:
        yield
    except UsageError as error:
        raise Refusal(status, str(error)) from None


def present(thing: T | None, what: str, name: str) -> T:
    if thing is None:
        raise Refusal(404, f"there is no {what} {name!r}")
    return thing


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's entry in OpenAPI."""
    return {status: {"model": Problem, "description": _MEANINGS[status]} for status in statuses}
