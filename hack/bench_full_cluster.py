"""What scheduling costs when the cluster is full. Each case runs on the simulator, in a process of its own."""

import argparse
import inspect
import json
import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import full_cluster

HACK = Path(__file__).resolve().parent
COLUMNS = {"cpu": "CPU (s)", "turn": "Longest turn (s)", "wait": "Bystander (s)", "memory": "Memory (MiB)"}


def find_cases() -> dict[str, str]:
    """The module of each case, by name."""
    modules = [
        import_module(f"full_cluster.{each.name}") for each in pkgutil.iter_modules(full_cluster.__path__)
    ]
    return {
        name: module.__name__
        for module in modules
        for name, case in inspect.getmembers(module, inspect.iscoroutinefunction)
        if not name.startswith("_") and list(inspect.signature(case).parameters) == ["meter", "scale"]
    }


def run(checkout: Path, module: str, name: str, scale: float, limit: int) -> tuple[dict[str, Any], str]:
    """The rows by label, and why the case did not finish, if it did not."""
    command = [sys.executable, "-m", "full_cluster.meter", module, name, str(scale)]
    environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{HACK}", "PYTHONHASHSEED": "0"}
    try:
        done = subprocess.run(command, cwd=checkout, env=environment, stdout=subprocess.PIPE, timeout=limit)
        output, failure = done.stdout, "failed" if done.returncode else ""
    except subprocess.TimeoutExpired as expired:
        output, failure = expired.stdout or b"", f"stopped after {limit} s"
    return {row["label"]: row for row in map(json.loads, output.splitlines())}, failure


def cell(column: str, ours: dict[str, Any], theirs: dict[str, Any] | None) -> str:
    if theirs is None:
        return f"{ours[column]:.2f}"
    ratio = f" ({ours[column] / theirs[column]:.3f})" if column == "cpu" else ""
    return f"{ours[column]:.2f} / {theirs[column]:.2f}{ratio}"


def main() -> int:
    cases = find_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"all by default: {', '.join(cases)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each case's sizes")
    parser.add_argument("--against", type=Path, help="a built checkout, whose figures follow each slash")
    parser.add_argument("--limit", type=int, default=300, help="seconds for each run")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in cases]:
        parser.error(f"no such case: {', '.join(unknown)}")
    if options.against and not (options.against / "kubeflux").is_dir():
        parser.error(f"{options.against} is not a checkout of kubeflux")
    print(f"| Case | {' | '.join(COLUMNS.values())} |\n|---|{'---:|' * len(COLUMNS)}", flush=True)
    failed = False
    for name in options.names or cases:
        case = (cases[name], name, options.scale, options.limit)
        ours, failure = run(HACK.parent, *case)
        theirs, their_failure = run(options.against.resolve(), *case) if options.against else ({}, "")
        for label, row in ours.items():
            cells = " | ".join(cell(column, row, theirs.get(label)) for column in COLUMNS)
            print(f"| {name}{label and ': '}{label} | {cells} |", flush=True)
        for checkout, why in ("this checkout", failure), (options.against, their_failure):
            if why:
                print(f"| {name}: {checkout} {why} |{' |' * len(COLUMNS)}", flush=True)
        failed |= bool(failure)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
