"""Adds up the shards of a campaign to the one campaign that they are parts of."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from convfuzz.store import codec
from convfuzz.store.records import Plan, Progress, State, Summary
from convfuzz.triage.finding import Finding
from convfuzz.triage.sighting import Standing, Status
from convfuzz.verdicts.verdict import Counts

_SUFFIX = "-merged"
_WORST_FIRST = (Standing.WORSE, Standing.UNACCEPTED, Standing.KNOWN, Standing.FIXED)
_MOST_NAMED = 10
_ADDED = (
    "models outcomes cells tests reasons refusals lone untriaged improved unreported own_faults"
).split()


def joined_id(shard: str) -> str:
    """It sorts after that of the shard, and so counts as the later campaign."""
    return shard + _SUFFIX


def is_joined(campaign: str) -> bool:
    return campaign.endswith(_SUFFIX)


def whole(plan: Plan) -> str:
    """Equal for the shards of one campaign, wherever each machine keeps its interpreter."""
    target = replace(plan.target, python=None)
    against = plan.against and replace(plan.against, python=None)
    return codec.encoded(replace(plan, target=target, against=against, shard=(0, plan.shard[1])))


def joined(summaries: Sequence[Summary]) -> Summary:
    """Takes the oldest first. Of a shard that was run twice, the later run counts."""
    parts = {summary.plan.shard[0]: summary for summary in summaries}
    shards, count = [parts[number] for number in sorted(parts)], summaries[0].plan.shard[1]
    seen: dict[str, Finding] = {}
    everything = (s for shard in shards for s in (*shard.findings, *shard.fixed))
    for finding in sorted(everything, key=lambda f: _WORST_FIRST.index(f.standing)):
        seen[finding.id] = seen.get(finding.id, finding).also(finding.seen)
    ordered = list(seen.values())
    findings = tuple(s for s in ordered if s.status != Status.FIXED)
    notes = list(dict.fromkeys(note for shard in shards for note in shard.notes))
    started = [shard for shard in shards if shard.versions] or shards
    if len({shard.converter and shard.converter.key for shard in started}) > 1:
        notes.append("the shards ran on different versions; those of the first are shown")
    gaps = [f"shard {n}/{count} is {s.state}" for n, s in parts.items() if s.state != State.DONE]
    if len(parts) < count:
        missing = [n for n in range(1, min(count, len(parts) + _MOST_NAMED) + 1) if n not in parts]
        gaps += [f"shard {n}/{count} is missing" for n in missing]
    return Summary(
        id=joined_id(max(summary.id for summary in summaries)),
        plan=replace(shards[0].plan, shard=(1, 1)),
        state=State.FAILED if gaps else State.DONE,
        created=summaries[-1].created,
        progress=_progress([shard.progress for shard in shards], len(findings)),
        findings=findings,
        fixed=tuple(s for s in ordered if s.status == Status.FIXED),
        reach=functools.reduce(_added, (dict(shard.reach) for shard in shards)),
        versions=started[0].versions,
        converter=started[0].converter,
        notes=(*notes, *([", ".join(gaps)] if gaps else [])),
    )


def _progress(parts: Sequence[Progress], findings: int) -> Progress:
    longest = max(parts, key=lambda part: part.seconds)
    timeline = []
    for seconds, _, _ in longest.timeline:
        ends = (bisect.bisect(part.timeline, seconds, key=lambda m: m[0]) for part in parts)
        moments = [part.timeline[end - 1] for part, end in zip(parts, ends, strict=True) if end]
        found = min(sum(moment[2] for moment in moments), findings)
        timeline.append((seconds, sum((moment[1] for moment in moments), Counts()), found))
    added = {name: functools.reduce(_added, (vars(p)[name] for p in parts)) for name in _ADDED}
    disputes = max(part.disputes for part in parts)
    return Progress(longest.seconds, disputes=disputes, timeline=tuple(timeline), **added)


def _added(first: Any, second: Any) -> Any:
    """Of two reasons, the later stays."""
    if isinstance(first, dict):
        return first | {k: _added(first[k], v) if k in first else v for k, v in second.items()}
    return second if isinstance(first, str) else first + second
