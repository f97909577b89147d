"""Measures speed and memory, each figure beside its baseline: python benchmarks/speed.py [PART...]

The parts are rates, start, planted, scaling and soak. The default is all but soak, which
takes 20 minutes. It needs Linux and two idle cores.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convfuzz.targets.environments import interpreter_for
from convfuzz.targets.target import Target

HERE = Path(__file__).parent
CONVFUZZ = [sys.executable, "-m", "convfuzz"]
CORES = sorted(os.sched_getaffinity(0))[:2]


def output(*command: object, cores: int = 2) -> str:
    pinned = ["taskset", "-c", ",".join(map(str, CORES[:cores])), *map(str, command)]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(HERE.absolute())}
        done = subprocess.run(pinned, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"{command} failed: {done.stderr[-1000:]}")
    return done.stdout


def rate(flags: str, cores: int = 2, seconds: int = 30) -> float:
    arguments = [*flags.split(), "--time", seconds, "--workers", cores, "--seed", 1, "--json"]
    summary = json.loads(output(*CONVFUZZ, "run", *arguments, cores=cores))
    return summary["models"] / summary["seconds"]


def rates() -> None:
    """A shared machine's speed drifts, so each round has a baseline of its own."""
    unsqueeze = "Unsqueeze --opset 7-12"
    loop = interpreter_for(Target("x2paddle")), HERE / "baseline_loop.py"
    rounds = []
    for _ in range(3):
        one, two = rate(unsqueeze, 1), rate(unsqueeze, 2)
        baseline = float(output(*loop, cores=1))
        # X2Paddle's real faults take about ten seconds to shrink.
        short, long = (rate(f"{unsqueeze} --target x2paddle", 1, seconds) for seconds in (30, 90))
        rounds.append(
            {
                "baseline, one core": (baseline, baseline),
                "Unsqueeze, one core, against the baseline": (one, baseline),
                "Unsqueeze, two cores, against one": (two, one),
                "X2Paddle, one core, 30 s, against the baseline": (short, baseline),
                "X2Paddle, one core, 90 s, against the baseline": (long, baseline),
            }
        )
    for label in rounds[0]:
        measured, against = np.array([figures[label] for figures in rounds]).T
        low, middle, high = sorted(measured / against)
        print(f"{label}: {np.median(measured):.0f}/s, {middle:.2f} times ({low:.2f} to {high:.2f})")
    for flags in ("--all", "--all --graphs", "--all --mode export"):
        print(f"{flags}, two cores: {rate(flags):.0f}/s")


def start() -> None:
    def seconds(*command: str) -> float:
        times = []
        for _ in range(3):
            began = time.perf_counter()
            output(*command)
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    paddle = seconds(sys.executable, "-c", "import paddle; print()")
    print(f"import paddle: {paddle:.2f} s")
    for arguments in ("--help", "run Unsqueeze"):
        taken = seconds(*CONVFUZZ, *arguments.split())
        print(f"convfuzz {arguments}: {taken:.2f} s, {taken / paddle:.2f} times that")


def planted() -> None:
    """The time until each op of faults.py has its first finding."""
    import faults

    waiting, environment = set(faults.FAULTS), os.environ | {"PYTHONPATH": str(HERE.absolute())}
    command = [
        *CONVFUZZ,
        "run",
        *sorted(waiting),
        "--target",
        "faults:target",
        "--time",
        "60",
        "--seed",
        "1",
    ]
    with tempfile.TemporaryDirectory() as folder:
        began, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=pipe, text=True) as run:
            for line in run.stdout:
                waiting -= set(line.split()[2:3] if line.startswith("found ") else ())
                if not waiting:
                    break
            seconds = time.perf_counter() - began
            run.terminate()
            run.communicate()
    print(f"{len(faults.FAULTS) - len(waiting)} planted faults: {seconds:.0f} s with start-up")


def chain(length: int, width: int) -> onnx.ModelProto:
    nodes, weights = [], []
    for i in range(0, length, 2):
        weights.append(numpy_helper.from_array(np.ones((width, width), np.float32), f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]))
        nodes.append(helper.make_node("Tanh", [f"t{i + 1}"], [f"t{i + 2}"]))
    ends = [helper.make_tensor_value_info(f"t{i}", 1, ["n", width]) for i in (0, length)]
    return helper.make_model(helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights))


_CONVERSION = """
import re, statistics, sys, time, warnings
warnings.simplefilter("ignore")
import convfuzz
convert = convfuzz.convert if sys.argv[2] == "convert" else lambda m: convfuzz.export(m, "out")
convert(sys.argv[3])
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before, times = peak(), []
for _ in range(int(sys.argv[4])):
    began = time.perf_counter()
    convert(sys.argv[1])
    times.append(time.perf_counter() - began)
print(statistics.median(times), peak() - before)
"""


def scaling() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"tiny": (2, 2), "small": (1000, 4), "large": (10_000, 4), "heavy": (50, 2048)}
        paths = {name: Path(folder, f"{name}.onnx") for name in sizes}
        for name, size in sizes.items():
            onnx.save(chain(*size), paths[name])
        script = sys.executable, "-c", _CONVERSION
        for how in ("convert", "export"):
            small, large, heavy = (
                output(*script, paths[name], how, paths["tiny"], runs).split()
                for name, runs in (("small", 49), ("large", 5), ("heavy", 1))
            )
            print(
                f"{how}: 1,000 nodes {float(small[0]):.2f} s, "
                f"10,000 nodes {float(large[0]):.2f} s, "
                f"{float(large[0]) / float(small[0]):.1f} times; peak memory "
                f"{int(heavy[1]) / paths['heavy'].stat().st_size:.1f} times the weights"
            )


def resident(pid: int) -> int:
    """Bytes in memory of a process and all below it, with shared pages counted once."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except OSError:
        return 0
    own = sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
    return own + sum(resident(int(child)) for child in children)


def soak() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [*CONVFUZZ, "run", "--all", "--time", "20m", "--seed", "1", "--out", folder]
        with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as run:
            for wait, label in ((105, "minute 2"), (1030, "the end")):
                time.sleep(wait)
                # Runners are renewed now and then, so one reading would catch them at any age.
                memory = statistics.mean(time.sleep(1) or resident(run.pid) for _ in range(30))
                stored = sum(path.stat().st_size for path in Path(folder).rglob("*.*"))
                print(f"at {label}: {memory / 1e6:.0f} MB in memory, {stored / 1e6:.1f} MB stored")
            summary = json.loads(run.communicate()[0])
    print(f"{summary['checks']:,} cases, {len(summary['findings'])} findings")


PARTS = {part.__name__: part for part in (rates, start, planted, scaling, soak)}

if __name__ == "__main__":
    for name in sys.argv[1:] or list(PARTS)[:-1]:
        PARTS[name]()
