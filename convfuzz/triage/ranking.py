"""How seldom a finding would meet a user, by what its reproducer needs."""

from __future__ import annotations

from convfuzz.triage.finding import Finding
from convfuzz_strategies.traits.nodes import ANY, DTYPE, GREATEST_RANK, NAMES_COLLIDE
from convfuzz_strategies.traits.predicates import YES
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.usage import Usage

_RARE = (
    *(fact.of(ANY).key for fact in (P.EMPTY, P.NAN, P.INFINITY, P.PAST_2_24, P.PAST_2_53)),
    P.IS.of(ANY, "repeated").key,
    NAMES_COLLIDE.key,
    *(usage.value.key for usage in (Usage.SPARSE, Usage.OVERLOADED, Usage.NO_IDENTITY)),
    *(usage.value.key for usage in (Usage.DEAD_NODE, Usage.UNREAD_INPUT)),
)
_USUAL_DTYPES = (None, "float32", "int64", "bool")


def rarity(finding: Finding) -> int:
    """Shrinking has taken from the reproducer all that the fault does not need."""
    traits = finding.traits
    true = {trait.key for trait, value in traits.items() if value == YES}
    shapes = int(traits.get(GREATEST_RANK, 1)) > 5
    return (
        len(true.intersection(_RARE))
        + shapes
        + (traits.get(DTYPE) not in _USUAL_DTYPES)
        + (not finding.shrunk)
    )
