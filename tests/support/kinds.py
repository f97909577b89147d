"""What the tests of the three further kinds of test share."""

import random
import subprocess
import sys
from pathlib import Path

from cli import convfuzz, environment
from convfuzz.store.folders import read
from convfuzz.verdicts.kinds import KINDS
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.cases.seeded import one_node
from convfuzz_strategies.drawing.choices import Chooser, Rejected, hashed
from models import feeds_for, parsed


def only_finding(op, target, folder, *flags):
    """The one finding of a campaign with every kind of test, and its record."""
    run = convfuzz(
        *("run", op, "--target", f"kind_targets:{target}", "--max-examples", 16, "--seed", 1),
        *("--test", "values,gradients,invalid,folding", "--workers", 1, "--json", *flags),
        cwd=folder,
    )
    (finding,) = run.json["findings"]
    assert run.status == 1
    return finding, read(Path(finding["path"]))


def repro(folder, instead=None):
    """Runs repro.py; with `instead`, a pair of texts, on another target."""
    script = Path(folder, "repro.py")
    if instead:
        text, script = script.read_text().replace(*instead), script.with_name("other.py")
        script.write_text(text)
    command = [sys.executable, script]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)


def drawn(op, test, count):
    builder, draws, cases = KINDS[test].adapted(one_node(op)), random.Random(op), []
    for _ in range(4 * count):
        try:
            cases.append(builder(Chooser({}, hashed(draws.randbytes(16)))))
        except Rejected:
            continue
        if len(cases) == count:
            break
    return cases


def verdict_on(judge, test, graph, opset=21, **inputs):
    model = parsed(graph, opset)
    return KINDS[test].examine(judge, case_of(model, feeds_for(model, inputs)))
