"""The object that `--json` prints, and that the HTTP API returns."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from convfuzz.reporting import words
from convfuzz.store.records import Sighting, Summary


def finding_json(sighting: Sighting) -> dict[str, Any]:
    finding = sighting.finding
    return {
        "id": finding.id,
        "title": finding.title,
        "op": finding.op,
        "ops": list(finding.ops),
        "affects": list(finding.affects),
        "kind": str(finding.kind),
        "status": str(sighting.status),
        "nodes": finding.nodes,
        "path": sighting.path,
        "test": str(finding.trigger.test),
        "opsets": list(finding.opsets),
        "dtypes": list(finding.dtypes),
        "detail": finding.detail,
        "shrunk": finding.shrunk,
        "lone_oracle": finding.lone,
        "returned": sighting.returned,
    }


def summary_json(summary: Summary) -> dict[str, Any]:
    plan, progress = summary.plan, summary.progress
    ops = dict.fromkeys([*plan.names, *progress.cells])
    result = {
        "campaign": summary.id,
        "target": plan.target.name,
        "seconds": round(progress.seconds, 3),
        "checks": progress.outcomes.total,
        "models": progress.models,
        "outcomes": progress.outcomes.as_json(),
        "ops": {op: progress.of_op(op).as_json() for op in ops},
        "findings": [finding_json(sighting) for sighting in summary.findings],
        "fixed": [finding_json(sighting) for sighting in summary.fixed],
        "state": str(summary.state),
        "mode": str(plan.target.mode),
        "seed": plan.seed,
        "opsets": {
            op: {str(opset): counts.as_json() for opset, counts in sorted(cells.items())}
            for op, cells in progress.cells.items()
        },
        "tests": {
            test: {op: counts.as_json() for op, counts in by_op.items()}
            for test, by_op in progress.tests.items()
        },
        "not_tested": {} if progress.checked else words.idle_reasons(summary),
        "lone_oracle": progress.lone,
        "disputes": progress.disputes,
        "untriaged": progress.untriaged,
        "notes": list(summary.notes),
        "versions": {part: dict(names) for part, names in summary.versions.items()},
    }
    if checked := progress.checked:
        error = (
            checked.error if checked.error is not None and math.isfinite(checked.error) else None
        )
        result["check"] = dataclasses.asdict(checked) | {"error": error}
    return result
