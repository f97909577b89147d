"""What each page costs with 1,000 campaigns and 10,000 findings, and with a tenth of that.

    python benchmarks/dashboard.py

The cost is the server's processor time for one request, which a busy machine disturbs less than it
does the time on the clock. Exits with status 1 if a page costs more than twice as much. Linux only.
"""

import contextlib
import ctypes
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import onnx.parser

from convfuzz.campaign.options.settings import Settings
from convfuzz.store.records import Progress, State
from convfuzz.store.store import Store, now
from convfuzz.targets.target import Mode
from convfuzz.triage.finding import Finding, Trigger
from convfuzz.triage.sighting import Sighting, Status
from convfuzz.verdicts.verdict import Counts, Kind, Reproducer, Symptom, Test
from convfuzz_strategies.traits.nodes import GREATEST_RANK

SIZES = (100, 1000)
FINDINGS_A_CAMPAIGN = 10
ROUNDS = 15
TARGETS = ("builtin", "x2paddle")
MODEL = '<ir_version: 7, opset_import: ["": 13]> g (float[4] x) => (float[4] y) {y = Relu(x)}'
PAGES = (
    "/",
    "/campaigns/new",
    "/campaigns/{campaign}",
    "/findings",
    "/findings?order=newest&status=new",
    "/findings?q=wrong+values",
    "/findings?q=matches+nothing",
    "/findings?target=builtin&mode=export",
    "/findings?op=Relu&opset=13&target=builtin",
    "/findings?offset={last_page}",
    "/findings/{finding}",
    "/coverage?left=builtin/eager",
    "/coverage?left=builtin/eager&right=x2paddle/eager",
    "/disputes",
    "/checks",
)


def made_up_finding(draw: random.Random, target: str, op: str) -> Finding:
    kind, rank = draw.choice(list(Kind)), str(draw.randrange(6))
    return Finding(
        id=f"{draw.getrandbits(48):012x}",
        title=f"{op} 13: wrong values when rank is {rank} and an operand has a negative value",
        target=target,
        mode=Mode.EAGER,
        op=op,
        ops=(op,),
        nodes=1,
        trigger=Trigger(op, Test.VALUES, Symptom(kind), ({GREATEST_RANK.key: (rank,)},)),
        detail=f"output 0 differs in 1 of 4 elements: at [2] it is {draw.random()}, expected 0.0",
        traits={f"attribute {index} is given": "yes" for index in range(30)},
        seen=Sighting(draw.choice(list(Status)), (op,), tuple(range(draw.choice((7, 11, 13)), 30))),
        trace="a frame of a stack trace\n" * 40,
    )


def fill(folder: Path, campaigns: int) -> dict[str, object]:
    """Campaigns of ten ops and ten findings each. Only the last finding has a folder."""
    draw, plan = random.Random(1), Settings(ops="all").plan()
    timeline = tuple((float(n), Counts(90 * n, n, n, n), n // 24) for n in range(240))
    with Store(folder) as store:
        for number in range(campaigns):
            target = replace(plan.target, name=TARGETS[number % 2])
            ops = tuple(draw.sample(plan.names, FINDINGS_A_CAMPAIGN))
            campaign = store.create_campaign(
                replace(plan, names=ops, target=target, everything=False)
            )
            cells = {op: dict.fromkeys(plan.opsets, Counts(90, 0, 1, 1)) for op in ops}
            progress = Progress(240, 20_000, timeline[-1][1], cells, timeline=timeline)
            store.save_progress(campaign, State.DONE, progress)
            with store.writing():
                for op in ops:
                    finding = made_up_finding(draw, target.name, op)
                    store.put_finding(replace(finding, first_seen=now(), last_seen=now()))
                    store.put_sighting(campaign, finding)
        model, x = onnx.parser.parse_model(MODEL).SerializeToString(), np.float32([1, 2, -3, 4])
        reproducer = Reproducer(model, [x], [np.maximum(x, 0)], [x])
        store.add_finding(campaign, replace(finding, reproducer=reproducer), lambda _: {})
    last_page = campaigns * FINDINGS_A_CAMPAIGN - 50
    return {"campaign": campaign, "finding": finding.id, "last_page": last_page}


@contextlib.contextmanager
def served(campaigns: int):
    """Gives a function from a page to the milliseconds that it costs the server."""
    with tempfile.TemporaryDirectory() as folder:
        names = fill(Path(folder, "reports"), campaigns)
        command = [sys.executable, "-m", "convfuzz", "serve", "--port", "0"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.search(r"http://\S+", server.stdout.readline())[0]
                client = httpx.Client(base_url=address, timeout=60, trust_env=False)
                clock = ctypes.c_int()
                ctypes.CDLL(None).clock_getcpuclockid(server.pid, ctypes.byref(clock))

                def cost(page: str) -> float:
                    before = time.clock_gettime(clock.value)
                    client.get(page.format(**names)).raise_for_status()
                    return 1000 * (time.clock_gettime(clock.value) - before)

                yield cost
            finally:
                server.terminate()


def main() -> int:
    worst = 0.0
    with served(SIZES[0]) as small, served(SIZES[1]) as large:
        print(f"{'page':52} {'a tenth':>9} {'all':>9} {'ratio':>6}")
        for page in PAGES:
            costs = [(small(page), large(page)) for _ in range(ROUNDS)]
            tenth, whole = map(statistics.median, zip(*costs, strict=True))
            worst = max(worst, whole / tenth)
            print(f"{page:52} {tenth:6.1f} ms {whole:6.1f} ms {whole / tenth:6.2f}")
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
