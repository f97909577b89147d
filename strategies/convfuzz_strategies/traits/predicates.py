"""A trait is a subject and a predicate, such as (X, RANK). This is the table of predicates.

Each has the key under which stores and baselines keep it, and of which ids are made. A released key
never changes; titles are worded apart from it.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from typing import NamedTuple


class Role(enum.Enum):
    """What a predicate is worth as the cause of a fault."""

    CAUSE = enum.auto()
    # Most data has these, so they may only be what makes a fault visible.
    ORDINARY_VALUES = enum.auto()
    ORDINARY_SHAPES = enum.auto()
    FORM = enum.auto()
    SLIGHT = enum.auto()
    MEASURE = enum.auto()
    """A number, on which a condition sets bounds. A title has one only if nothing else will do."""


class Predicate(enum.Enum):
    """In a key, {0} is the subject and {1} the argument. A statement's value is "yes" or "no"."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and traits are hashed often.

    OUTPUT_COUNT = "number of outputs of {0}"
    COUNT = "number of {0}"
    DTYPE = "dtype of {0}"
    FORM = "form of {0}", Role.FORM
    RANK = "rank of {0}", Role.ORDINARY_SHAPES
    LENGTH = "length of {0}", Role.ORDINARY_SHAPES

    SIZE = "size of {0} on axis {1}", Role.MEASURE
    LONGEST_AXIS = "longest axis of {0}", Role.MEASURE
    ELEMENTS = "elements of {0}", Role.MEASURE
    SIZE_ALONG = "size along {0}", Role.MEASURE
    ELEMENTS_BEFORE = "elements before {0}", Role.MEASURE
    ELEMENTS_AFTER = "elements after {0}", Role.MEASURE
    LEAST_ITEM = "least item of {0}", Role.MEASURE
    GREATEST_ITEM = "greatest item of {0}", Role.MEASURE
    ITEM = "item {1} of {0}", Role.MEASURE
    NUMBER = "value of {0}", Role.MEASURE
    EXACT_COUNT = "count of {0}", Role.MEASURE

    OMITTED = "{0} is omitted"
    EMPTY = "{0} is empty"
    SYMBOLIC = "{0} has a symbolic dimension"
    SEVERAL_ELEMENTS = "{0} has several elements", Role.SLIGHT
    SEVERAL_LONG_AXES = "{0} has several long axes", Role.ORDINARY_SHAPES
    LONG_FIRST_AXIS = "{0} has a long first axis", Role.ORDINARY_SHAPES
    LONG_SECOND_AXIS = "{0} has a long second axis", Role.ORDINARY_SHAPES
    AXIS_PAST_8 = "{0} has an axis longer than 8", Role.ORDINARY_SHAPES

    NAN = "{0} has NaN"
    INFINITY = "{0} has an infinity"
    HALFWAY = "{0} has a value halfway between integers"
    PAST_2_53 = "{0} has a value past 2**53"
    PAST_2_24 = "{0} has a value past 2**24"
    PAST_10 = "{0} has a value past 10", Role.ORDINARY_VALUES
    PAST_1 = "{0} has a value past 1"
    TINY = "{0} has a value under 0.01", Role.ORDINARY_VALUES
    NEGATIVE_VALUE = "{0} has a negative value", Role.ORDINARY_VALUES
    POSITIVE_VALUE = "{0} has a positive value", Role.ORDINARY_VALUES
    ZERO = "{0} has a zero", Role.ORDINARY_VALUES
    NON_ZERO = "{0} has a non-zero value"
    FRACTION = "{0} has a fraction", Role.ORDINARY_VALUES
    EQUAL_VALUES = "{0} has equal values", Role.ORDINARY_VALUES
    UNEQUAL_VALUES = "{0} has unequal values"

    FEEDS = "{0} feeds {1}"
    ENCLOSES = "{0} encloses {1}"
    SHARES_OPERAND = "{0} has an operand in common with {1}"

    # For what needs no row of its own.
    NOT = "{0} is not {1}"
    """Its default, which a converter that ignores it takes."""
    IS = "{0} is {1}"
    ARE = "{0} are {1}"
    HAS = "{0} has {1}"
    VALUE = "{0}"

    def __init__(self, key: str, role: Role = Role.CAUSE) -> None:
        self.key, self.role = key, role
        self.is_statement = key.startswith("{0} ")

    def of(self, subject: str, argument: str = "") -> Trait:
        return Trait(subject, self, argument)


class Trait(NamedTuple):
    subject: str
    """An attribute, an operand, or something about the whole case."""
    predicate: Predicate = Predicate.VALUE
    argument: str = ""

    @property
    def key(self) -> str:
        return _key(self)


@functools.lru_cache(maxsize=1 << 14)
def _key(trait: Trait) -> str:
    return trait.predicate.key.format(trait.subject, trait.argument)


Value = str | float
Traits = dict[Trait, Value]
Facts = Mapping[Trait, str | bool]
"""What a recipe or an idiom knows of a case: statements, and names of ways."""

YES, NO = "yes", "no"
"""A trait that a case lacks counts as `NO`."""


def stated(facts: Facts) -> Traits:
    """Without those that are false."""
    return {trait: YES if value is True else value for trait, value in facts.items() if value}
