"""Which findings are one fault. Campaigns, merges, replays and reports all ask here.

A trigger is learnt from the neighbours of one small case. So besides a fault's cause it holds what
made the fault visible there, such as a rank or a sign, and the same fault shows under others.
Groups are for reading: they decide no exit status.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator

from convfuzz.triage.conditions import Bounds, Conditions, overlap
from convfuzz.triage.finding import ANY_OP, Finding
from convfuzz.triage.sighting import Place
from convfuzz.verdicts.verdict import Kind
from convfuzz_strategies.traits.nodes import ANY, DTYPE, GREATEST_RANK, NAMES_COLLIDE, VERSION
from convfuzz_strategies.traits.predicates import YES
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.usage import USAGE_TRAITS, Usage
from convfuzz_strategies.usage.sizes import SHORTEST

_USAGE = frozenset(trait.key for trait in USAGE_TRAITS)
_RARE_USAGE = (
    Usage.SPARSE,
    Usage.OVERLOADED,
    Usage.NO_IDENTITY,
    Usage.DEAD_NODE,
    Usage.UNREAD_INPUT,
)
_RARE = (
    *(fact.of(ANY).key for fact in (P.EMPTY, P.NAN, P.INFINITY, P.PAST_2_24, P.PAST_2_53)),
    P.IS.of(ANY, "repeated").key,
    NAMES_COLLIDE.key,
    *(usage.value.key for usage in _RARE_USAGE),
)
_USUAL_DTYPES = (None, "float32", "int64", "bool")


def rarity(finding: Finding) -> int:
    """How many things its case has that exporters seldom write. Shrinking left none by chance."""
    traits = finding.traits
    oddities = (
        *(traits.get(key) == YES for key in _RARE),
        int(traits.get(GREATEST_RANK.key, 1)) > 5,
        traits.get(DTYPE.key) not in _USUAL_DTYPES,
        not finding.shrunk,
    )
    return sum(oddities)


def by_oddness(findings: Iterable[Finding]) -> list[Finding]:
    """The most ordinary first, but no error before a silent fault."""

    def oddness(finding: Finding) -> tuple[tuple[int, ...], str]:
        needs, kind = finding.trigger.when[0], finding.kind
        vague = finding.seen.partly_fixed, not finding.shrunk, finding.trigger.scope != ANY_OP
        idiom = finding.op not in finding.ops
        bounded = any(isinstance(values, Bounds) for values in needs.values())
        rank, version = (int(finding.traits.get(t.key, 0)) for t in (GREATEST_RANK, VERSION))
        size = bounded, len(needs.keys() - {VERSION.key}), finding.nodes, rank, version
        return (*vague, not kind.silent, idiom, rarity(finding), kind.rank, *size), finding.id

    return sorted(findings, key=oddness)


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """A group goes by its first member, which is the most ordinary. Order does not matter."""
    groups: list[list[Finding]] = []
    near = collections.defaultdict[object, list[tuple[int, Finding]]](list)
    for finding in by_oddness(findings):
        keys = list(_keys(finding))
        others = (other for key in keys for other in near[key])
        number = min((n for n, other in others if same_fault(other, finding)), default=len(groups))
        groups += [[]] * (number == len(groups))
        groups[number].append(finding)
        for key in keys:
            near[key].append((number, finding))
    return groups


def _keys(finding: Finding) -> Iterator[object]:
    """Two findings of one fault share one of these, which spares comparing all pairs."""
    trigger = finding.trigger
    yield from (*finding.seen.affects, *finding.seen.place.own_lines)
    yield from _suspects(finding.seen.place, 1)
    if trigger.signature or trigger.scope == ANY_OP or not finding.shrunk:
        yield trigger.symptom


def same_fault(first: Finding, second: Finding) -> bool:
    sides = [(f.target, f.mode, f.trigger.test, f.standing) for f in (first, second)]
    if sides[0] != sides[1]:
        return False
    if not (first.has_trigger and second.has_trigger):
        alike = first.trigger.symptom == second.trigger.symptom and not first.kind.silent
        alike &= _first_line(first) == _first_line(second) is not None
        return alike or explains(first, second) or explains(second, first)
    if _raise_in_one_place(first, second):
        return True
    if first.trigger.scope != second.trigger.scope:
        return first.trigger.symptom == second.trigger.symptom and _share_code(first, second)
    if _ignores_more(first, second) or _ignores_more(second, first):
        return False
    if first.trigger.accounts_for(second.trigger.symptom):
        return _has_one_cause(first, second)
    return _shows_otherwise(first, second) or _shows_otherwise(second, first)


def explains(finding: Finding, other: Finding) -> bool:
    """Whether the other's case has this symptom, and what this fault needs."""
    ours, theirs = finding.trigger, other.trigger
    if not ours.accounts_for(theirs.symptom) or (not finding.shrunk and other.shrunk):
        return False
    scope = other.op if theirs.scope == ANY_OP else theirs.scope
    if ours.signature and scope in finding.seen.affects:
        return True
    return ours.covers(scope, theirs.graph, other.traits)


def _ignores_more(finding: Finding, other: Finding) -> bool:
    """A mapper runs the same lines whichever setting it ignores, so only the setting tells."""
    ours, theirs = finding.trigger, other.trigger
    if not ours.mistakes or not other.kind.silent:
        return False
    if theirs.mistakes:
        return {*ours.mistakes}.isdisjoint(theirs.mistakes)
    # A fault with another cause can make a setting look ignored.
    shared = (ours.causes.keys() & theirs.causes.keys()) - {DTYPE.key}
    needs_it = {*ours.mistakes} & {*theirs.causes.values()}
    return finding.kind != Kind.DTYPE and not shared and not needs_it


def _has_one_cause(first: Finding, second: Finding) -> bool:
    """For two findings of one op and symptom."""
    ours, theirs = first.trigger, second.trigger
    if _needs_less(ours.when[0], theirs.when[0]) or _needs_less(theirs.when[0], ours.when[0]):
        return True
    one_path = _takes_one_path(first.seen.place, second.seen.place)
    if one_path and _rare_needs(ours.when[0]) == _rare_needs(theirs.when[0]):
        return True
    if ours.signature:
        # One message from one function is one fault, unless each has a cause that the other lacks.
        apart = ours.causes and theirs.causes and ours.causes.keys().isdisjoint(theirs.causes)
        return not apart
    subjects, others = {*ours.causes.values()}, {*theirs.causes.values()}
    if {*ours.mistakes} & {*theirs.mistakes}:
        return first.kind == Kind.DTYPE or subjects <= others or others <= subjects
    shared = _shared_needs(first, second) & ours.causes.keys() & theirs.causes.keys()
    needed = {ours.causes[key] for key in shared}
    return bool(needed) and needed == subjects | others


def _needs_less(ours: Conditions, theirs: Conditions) -> bool:
    shared = all(overlap(values, theirs.get(key, ())) for key, values in ours.items())
    return shared and (bool(ours.keys() - {VERSION.key}) or ours.keys() == theirs.keys())


def _rare_needs(conditions: Conditions) -> tuple[bool, bool]:
    """Whether a failure needs a real size, and whether it needs a way of writing or calling.

    Such faults mostly lie in a kernel or in kept state, where the same lines run as for any other.
    """
    bounds = (values.least or 0 for values in conditions.values() if isinstance(values, Bounds))
    return max(bounds, default=0) >= SHORTEST, not _USAGE.isdisjoint(conditions)


def _takes_one_path(ours: Place, theirs: Place) -> bool:
    """Whether neither failure needs a line of the converter that the other does without."""
    within = {*ours.telling_lines} <= {*theirs.lines}, {*theirs.telling_lines} <= {*ours.lines}
    either = any if ours.telling_lines and theirs.telling_lines else all
    agree = _suspects(ours, 1) <= _suspects(theirs) and _suspects(theirs, 1) <= _suspects(ours)
    return bool({*ours.lines} & {*theirs.lines}) and either(within) and agree


def _shows_otherwise(finding: Finding, other: Finding) -> bool:
    """Whether the other, which is of the same op, is this fault with another symptom."""
    ours, theirs = finding.seen.place, other.seen.place
    causes, others = _cause_subjects(finding), _cause_subjects(other)
    nested = causes <= others or others <= causes
    shared = _shared_needs(finding, other)
    one_cause = bool(shared & {*other.trigger.causes})
    meet = _passes_through(ours, theirs) or _passes_through(theirs, ours)
    if finding.kind.silent and not other.kind.silent and theirs.own_lines:
        facts, further = sorted((f.trigger.causes.keys() for f in (finding, other)), key=len)
        return (one_cause and causes == others and facts <= further) or (nested and meet)
    telling = {*ours.telling_lines}
    if finding.kind.silent and meet and telling & {*theirs.telling_lines}:
        return telling <= {*theirs.lines}
    # What the mapper itself raises is a fault of that line.
    raised = any(f.kind == Kind.ERROR and f.seen.place.own_lines for f in (finding, other))
    needs = finding.trigger.when[0].keys() - {VERSION.key}
    related = one_cause or bool(causes and others and finding.kind.silent and other.kind.silent)
    explained = (bool(needs) and needs <= shared) or (related and nested)
    return _first_line(finding) == _first_line(other) is not None and not raised and explained


def _passes_through(ours: Place, theirs: Place) -> bool:
    return any(line in theirs.own_lines for line in ours.own_lines[:1])


def _cause_subjects(finding: Finding) -> set[str]:
    return {key if subject == ANY else subject for key, subject in finding.trigger.causes.items()}


def _shared_needs(first: Finding, second: Finding) -> set[str]:
    ours, theirs = first.trigger.when[0], second.trigger.when[0]
    return {key for key in ours.keys() & theirs.keys() if overlap(ours[key], theirs[key])}


def _raise_in_one_place(first: Finding, second: Finding) -> bool:
    """One wrong line can raise several errors, and in every op that runs it."""
    ours, theirs = first.seen.place, second.seen.place
    shared = {*ours.own_lines} & {*theirs.own_lines}
    if first.kind.silent or second.kind.silent or not shared:
        return False
    one_path = {*ours.telling_lines} <= {*theirs.lines} or {*theirs.telling_lines} <= {*ours.lines}
    one_line = first.op != second.op and ours.own_lines[0] == theirs.own_lines[0]
    return one_line or one_path or len(shared) > 1


def _share_code(first: Finding, second: Finding) -> bool:
    """Whether two ops, or an op and an idiom, have one symptom for one reason."""
    ours, theirs, places = first.trigger, second.trigger, (first.seen.place, second.seen.place)
    one_line = _first_line(first) == _first_line(second) is not None
    if ANY_OP in (ours.scope, theirs.scope):
        # A wrong result with no line of its own is placed in code that every op runs.
        alike = one_line and not first.kind.silent
        return alike or bool(_shared_needs(first, second) - {VERSION.key, GREATEST_RANK.key})
    if one_line and (ours.signature or first.op in second.ops or second.op in first.ops):
        return True
    # Two faulty callers of one sound helper share its lines too, but not what they need.
    causes = [{k: t.when[0][k] for k in t.causes} for t in (ours, theirs)]
    alike = causes[0] == causes[1] or (places[0].own_lines == places[1].own_lines and {} in causes)
    special = bool(ours.signature) or all(place.own_lines for place in places)
    return alike and special and _suspects(places[0], 1) == _suspects(places[1], 1)


def _suspects(place: Place, count: int = 3) -> set[tuple[str, str]]:
    return {(at.file, at.function) for at in place.locations[:count]}


def _first_line(finding: Finding) -> tuple[str, int] | None:
    return next(((at.file, at.line) for at in finding.seen.place.locations), None)
