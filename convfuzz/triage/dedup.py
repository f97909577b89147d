"""Whether a shrunk failure that no trigger covers is still one more face of a known fault.

A trigger is learnt from the neighbours of one small case. So besides a fault's cause it holds what
made the fault visible there, such as a rank or a sign, and the same fault shows under others.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from convfuzz.triage.conditions import Bounds, Condition, Conditions, overlap
from convfuzz.triage.finding import Finding, Trigger
from convfuzz.triage.locating import Place
from convfuzz.verdicts.verdict import Difference, Kind
from convfuzz_strategies.traits.nodes import VERSION, is_setting, role_of
from convfuzz_strategies.traits.predicates import Predicate, Role, Trait, Traits, Value
from convfuzz_strategies.traits.usage import USAGE_TRAITS
from convfuzz_strategies.traits.view import NodeView
from convfuzz_strategies.usage.sizes import SHORTEST

_NOT_ODDITIES = (Predicate.VALUE, Predicate.IS, Predicate.OMITTED)


@dataclass(frozen=True)
class Evidence:
    """What contrast has shown of a failure."""

    trigger: Trigger
    node: NodeView
    failing: Sequence[Traits]
    unexplained: Sequence[Traits]
    """The failing cases that no known trigger covers, the shrunk one first."""
    passing: Sequence[Traits]
    imitated: Sequence[Traits]
    """The passing cases whose right results are what the target gave for the shrunk one."""
    difference: Difference | None = None
    echoes: Sequence[Traits] = ()
    """The other failing cases for which the target gave what it gave for the shrunk one."""
    place: Place = field(default_factory=Place)

    @property
    def conditions(self) -> Conditions:
        return self.trigger.when[0]

    def is_like(self, known: Finding) -> bool:
        ours, theirs = self.trigger, known.trigger
        return (ours.scope, ours.symptom) == (theirs.scope, theirs.symptom)


def widening(evidence: Evidence, known: Finding) -> Conditions | None:
    """The further conditions under which the known fault shows, if this failure is that fault."""
    if not evidence.is_like(known):
        return known.trigger.when[0] if _is_reworded(evidence.trigger, known.trigger) else None
    ours, theirs = evidence.conditions, known.trigger.when[0]
    symptom = known.trigger.symptom
    one_crash_site = symptom.kind == Kind.CRASH and " in " in symptom.signature
    if one_crash_site or _asks_for_less(ours, theirs):
        return ours
    if _rare_needs(ours) == _rare_needs(theirs) and _takes_one_path(evidence.place, known):
        return ours
    if evidence.difference and known.difference:
        sources = _dtype_sources(evidence.difference, evidence.failing[0])
        if sources & _dtype_sources(known.difference, known.traits):
            return ours
    causes, known_causes = _causes(ours, evidence.node), _causes(theirs, evidence.node)
    if symptom.signature:
        # One message from one function is one fault, unless each has a cause that the other lacks.
        apart = causes and known_causes and causes.keys().isdisjoint(known_causes)
        return None if apart else ours
    if _is_kept_by(known, evidence) or _is_echoed(
        evidence, causes.keys() & known_causes.keys(), known
    ):
        return ours
    subjects, known_subjects = ({n.subject for n in names} for names in (causes, known_causes))
    ignored = {n.subject for n, values in causes.items() if _is_ignored(evidence, n, values)}
    if len(subjects) == 1 and subjects == known_subjects == ignored:
        return ours  # Another value of the one setting that the known fault needs.
    # Wrong results are one fault if both need a setting that the target ignores, or if both need
    # the same of each attribute or operand that matters. A setting may seem ignored by chance, as a
    # kernel does that covers one element and padding, so nothing else may set the two apart.
    shared = {n: values for n, values in known_causes.items() if _needs(evidence, n, values)}
    nested = subjects <= known_subjects or known_subjects <= subjects
    unheeded = any(_is_ignored(evidence, name, values) for name, values in shared.items())
    same = (unheeded and nested and ignored <= known_subjects) or (
        shared
        and {name.subject for name in shared} == subjects | known_subjects
        and _circumstances(ours, evidence.node) <= _circumstances(theirs, evidence.node)
    )
    return {**shared, **ours} if same else None


def _is_reworded(ours: Trigger, theirs: Trigger) -> bool:
    """Whether one function raises much the same message under the very same conditions."""
    (place, _, words), (known_place, _, known_words) = (
        trigger.symptom.signature.partition(": ") for trigger in (ours, theirs)
    )
    alike = (ours.scope, place, ours.when[0]) == (theirs.scope, known_place, theirs.when[0])
    if not (alike and words and ours.when[0]):
        return False
    return difflib.SequenceMatcher(None, words.split(), known_words.split()).ratio() > 0.7


def _asks_for_less(ours: Conditions, theirs: Conditions) -> bool:
    shared = all(overlap(ours[name], theirs.get(name, ())) for name in ours)
    return shared and bool(ours.keys() - {VERSION})


def _rare_needs(conditions: Conditions) -> tuple[bool, bool]:
    """Whether a failure needs a real size, and whether it needs a way of writing or calling.

    Such faults mostly lie in a kernel or in kept state, where the same lines run as for any other.
    """
    bounds = (values.least or 0 for values in conditions.values() if isinstance(values, Bounds))
    return max(bounds, default=0) >= SHORTEST, not USAGE_TRAITS.isdisjoint(conditions)


def _takes_one_path(ours: Place, known: Finding) -> bool:
    """Whether neither failure needs a line of the converter that the other does without."""
    if not ours.locations or not known.locations or not {*ours.run} & {*known.lines}:
        return False
    if ours.telling and known.telling_lines:
        return {*ours.telling} <= {*known.lines} or {*known.telling_lines} <= {*ours.run}
    return {*ours.telling} <= {*known.lines} and {*known.telling_lines} <= {*ours.run}


def _dtype_sources(difference: Difference, traits: Mapping[Trait, Value]) -> set[Trait]:
    """The operands whose dtype a result has wrongly taken."""
    if difference.kind != Kind.DTYPE or difference.dtypes is None:
        return set()
    operands = (trait for trait in traits if trait.predicate is Predicate.DTYPE)
    return {trait for trait in operands if traits[trait] == difference.dtypes[0]}


def _is_kept_by(known: Finding, evidence: Evidence) -> bool:
    """Whether all that the failure needs is oddities of settings, which the known reproducer has.

    Shrinking would have removed them from it, unless the known fault needs them too.
    """
    names, node = evidence.conditions, evidence.node
    odd = (
        n.predicate not in _NOT_ODDITIES and is_setting(n, node) and role_of(n, node) is Role.CAUSE
        for n in names
    )
    return bool(names) and all(odd) and evidence.trigger.holds(known.traits)


def _is_echoed(evidence: Evidence, names: Collection[Trait], known: Finding) -> bool:
    """Whether another value of one of these settings gives the same results, as the known fault."""
    ours = evidence.failing[0]
    settings = [name for name in names if is_setting(name, evidence.node)]
    return any(
        known.trigger.holds(traits) and any(traits.get(name) != ours[name] for name in settings)
        for traits in evidence.echoes
    )


def _causes(conditions: Conditions, node: NodeView) -> Conditions:
    return {name: v for name, v in conditions.items() if role_of(name, node) is Role.CAUSE}


def _circumstances(conditions: Conditions, node: NodeView) -> set[Role]:
    return {role_of(name, node) for name in conditions} - {Role.CAUSE, Role.SLIGHT}


def _needs(evidence: Evidence, name: Trait, values: Condition) -> bool:
    """Whether the failure was never seen without a trait, and was seen to go with it."""
    always = all(traits.get(name) in values for traits in evidence.unexplained)
    return always and any(traits.get(name) not in values for traits in evidence.passing)


def _is_ignored(evidence: Evidence, name: Trait, values: Condition) -> bool:
    """Whether the target answers as if an attribute or a parameter had another value."""
    lacking = any(traits.get(name) not in values for traits in evidence.imitated)
    return lacking and is_setting(name, evidence.node)


def may_shrink_into(evidence: Evidence, known: Finding) -> bool:
    """Whether to shrink once more, to see if the failure leads into the known one.

    It may if the known reproducer has all that the case needs, if the case was never seen to fail
    without the known settings, or if both need mostly the same ones.
    """
    if not evidence.is_like(known):
        return False
    if evidence.trigger.holds(known.traits):
        return True
    ours, theirs = (
        {name: values for name, values in when.items() if is_setting(name, evidence.node)}
        for when in (evidence.conditions, known.trigger.when[0])
    )
    settings = replace(known.trigger, when=(theirs,))
    if theirs and not ours and all(map(settings.holds, evidence.failing)):
        return True
    shared = [name for name in ours if overlap(ours[name], theirs.get(name, ()))]
    return 2 * len(shared) > max(min(len(ours), len(theirs)), 1)
