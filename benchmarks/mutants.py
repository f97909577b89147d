"""Is a one-line mistake in a lowering found, once, and in the right function?

    python benchmarks/mutants.py [--count 20] [--seed 1] [--max-examples 1000]

Each mistake is written into a copy of the builtin converter, and its ops are fuzzed. Some mistakes
change no result, so read those that survive before you count them as misses.
"""

import argparse
import ast
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "convfuzz"
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.And: ast.Or, ast.Or: ast.And}
PLUGIN = "from mutated import backend\n\nprepare = lambda model: backend.prepare(model).run\n"


@dataclass
class Mutant:
    file: str
    function: str
    ops: list[str]
    place: ast.expr
    text: str


def mistake(node: ast.AST) -> tuple[ast.expr, str] | None:
    if isinstance(node, ast.BinOp | ast.BoolOp) and type(node.op) in SWAPS:
        swapped = type(node)(**{**dict(ast.iter_fields(node)), "op": SWAPS[type(node.op)]()})
        return node, f"({ast.unparse(swapped)})"
    if isinstance(node, ast.If | ast.IfExp):
        refuses = isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise)
        return None if refuses else (node.test, "False")
    return None


def mutants() -> list[Mutant]:
    found = []
    for path in sorted(SOURCE.glob("converter/ops/*.py")):
        for function in ast.parse(path.read_text("utf-8")).body:
            marks = getattr(function, "decorator_list", ())
            calls = [
                m for m in marks if isinstance(m, ast.Call) and ast.unparse(m.func) == "lowers"
            ]
            ops = [op.value for call in calls for op in call.args if isinstance(op, ast.Constant)]
            # The converter's inner ops have no recipe by which to run them.
            ops = [op for op in ops if not op.startswith("convfuzz.")]
            nodes = (node for line in function.body for node in ast.walk(line)) if ops else ()
            for place, text in filter(None, map(mistake, nodes)):
                if place.lineno == place.end_lineno:
                    found.append(Mutant(path.name, function.name, ops, place, text))
    return found


def write_converter(package: Path, mutant: Mutant) -> None:
    shutil.copytree(SOURCE / "converter", package / "converter")
    shutil.copy(SOURCE / "backend.py", package)
    path, place = package / "converter/ops" / mutant.file, mutant.place
    lines = path.read_bytes().split(b"\n")
    line = lines[place.lineno - 1]
    lines[place.lineno - 1] = (
        line[: place.col_offset] + mutant.text.encode() + line[place.end_col_offset :]
    )
    path.write_bytes(b"\n".join(lines))
    for path in package.rglob("*.py"):
        path.write_bytes(path.read_bytes().replace(b"convfuzz.converter", b"mutated.converter"))
    (package / "__init__.py").write_text(PLUGIN)


def findings_of(mutant: Mutant, flags: list[str]) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        write_converter(Path(folder, "mutated"), mutant)
        command = [Path(sys.executable).with_name("convfuzz"), "run", *mutant.ops, *flags]
        command += ["--target", "mutated:prepare", "--trace", "mutated", "--json"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if run.returncode not in (0, 1):
        sys.exit(run.stderr)
    return json.loads(run.stdout)["findings"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--max-examples", default="1000")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    found = reported = located = 0
    for mutant in random.Random(options.seed).sample(mutants(), options.count):
        flags = ["--seed", options.seed, "--max-examples", options.max_examples]
        findings = findings_of(mutant, flags)
        hits = sum(
            any(place["function"] == mutant.function for place in finding["locations"][:3])
            for finding in findings
        )
        found, reported = found + bool(findings), reported + len(findings)
        located += 2 * hits >= len(findings) > 0
        print(f"{len(findings)} for {mutant.file}:{mutant.place.lineno}  {mutant.text}", flush=True)
    each = reported / max(found, 1)
    print(f"{found} of {options.count} found, {each:.2f} findings each, {located} located")


if __name__ == "__main__":
    main()
