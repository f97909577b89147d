"""The kinds of test. Each is one object, with its builder, judge and replay."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from convfuzz.targets.target import Target
from convfuzz.verdicts import folding, gradients, invalid
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.tolerance import Tolerance
from convfuzz.verdicts.tolerances import tolerance_for
from convfuzz.verdicts.verdict import Reproducer, Test, Verdict
from convfuzz_strategies.cases import mutations
from convfuzz_strategies.cases.derivatives import differentiable, float_leaves
from convfuzz_strategies.cases.forms import foldable
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.patterns.registry import PATTERNS
from convfuzz_strategies.usage.variation import varied


@dataclass(frozen=True)
class TestKind:
    __test__ = False  # Not for pytest to collect.

    name: Test
    adapted: Callable[[Builder], Builder]
    """The builder of the cases that it makes of valid ones."""
    judged: Callable[[Judge, Case, bool, float | None], Verdict]
    rejudged: Callable[[Judge, Case, Reproducer], Verdict] = Judge.against
    script_settings: Callable[[Case, Target], Mapping[str, object]] = lambda case, target: {}
    """What a finding's repro.py must know, besides the tolerance."""
    tolerance: Callable[[Case, Mapping[str, float]], Tolerance] = tolerance_for
    """For a finding that was stored without one."""
    result_names: Callable[[Case], list[str]] = lambda case: [
        y.name for y in case.model.graph.output
    ]
    """What a reproducer's expected and actual arrays belong to."""
    expected_label: str = "Expected"
    no_cases: str = "the {name} test applies to none of its cases"
    valid_models: bool = True
    """If not, one op's case means nothing for another op, so no fault is tried on control ops."""
    on_graphs: bool = False
    on_exports: bool = True
    in_titles: bool = False
    """Whether a title must name the test, for a symptom that another test can show too."""
    asks_ahead: bool = False
    """Whether the oracles meet each case just as drawn, so that a batch may be asked at once."""

    def pattern_builder(self, name: str, opsets: Sequence[int], dtypes: Sequence[str]) -> Builder:
        if self.valid_models:
            return self.adapted(PATTERNS[name].builder(opsets, dtypes))
        # A pattern breaks the rules of its idiom, not of one node.
        return PATTERNS[name].builder(opsets, dtypes, invalid=True)

    @property
    def why_no_cases(self) -> str:
        return self.no_cases.format(name=self.name)

    def examine(
        self, judge: Judge, case: Case, *, both: bool = True, timeout: float | None = None
    ) -> Verdict:
        """Without `both`, a target that matches onnxruntime passes without the reference."""
        return self.judged(judge, case, both, timeout)

    def replay(self, judge: Judge, reproducer: Reproducer) -> Verdict:
        """Run a stored reproducer again, against the results that were stored with it."""
        if reproducer.before:
            judge.refresh()
        for case in map(stored_case, reproducer.before):
            judge.run_all(case.serialized, [call.feeds for call in (*case.earlier, case)])
        verdict = self.rejudged(judge, stored_case(reproducer), reproducer)
        if reproducer.before:
            judge.refresh()
        return verdict


_ALL = (
    TestKind(
        Test.VALUES,
        varied,
        lambda judge, case, both, timeout: judge.verdict(case, both=both, timeout=timeout),
        no_cases="no valid case could be drawn with these opsets and dtypes",
        on_graphs=True,
        asks_ahead=True,
    ),
    TestKind(
        Test.GRADIENTS,
        differentiable,
        gradients.examine,
        gradients.replay,
        gradients.script_settings,
        tolerance=lambda case, errors: gradients.within(gradients.tolerance_for(case, errors)),
        result_names=lambda case: [
            f"gradient of {x}" for x in float_leaves(case.model, case.feeds)
        ],
        expected_label="Expected, nan where not compared",
        on_exports=False,
        in_titles=True,
    ),
    TestKind(
        Test.INVALID,
        mutations.invalid,
        invalid.examine,
        invalid.replay,
        invalid.script_settings,
        valid_models=False,
    ),
    TestKind(Test.FOLDING, foldable, folding.examine, in_titles=True),
)
KINDS: Mapping[Test, TestKind] = {kind.name: kind for kind in _ALL}
