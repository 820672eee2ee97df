"""Writes the tasks' statements, or grades a folder of answers."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from bench.tasks import first_trial, practice, second_trial
from bench.tasks.grade import Grade, grade
from bench.tasks.task import TASKS

SECONDS_FOR_A_TASK = 300
SETS = {"practice": practice, "first_trial": first_trial, "second_trial": second_trial}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.tasks", description=__doc__)
    parser.add_argument("action", choices=["write", "grade"])
    parser.add_argument("folder", type=Path, help="for NAME.md and NAME.tile")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every task of the set")
    parser.add_argument("--set", choices=SETS, default="second_trial")
    parser.add_argument("--peers", choices=["none", "eager", "eager,compiled"], default="eager,compiled")
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--in-process", action="store_true", help="faster, but a hang or a crash ends the run"
    )
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(TASKS):
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    return options


def grade_task(name: str, options: argparse.Namespace, peers: str) -> Grade:
    path = options.folder / f"{name}.tile"
    if not path.exists():
        return Grade(name, f"there is no {path}")
    if options.in_process:
        return grade(TASKS[name], path, [] if peers == "none" else peers.split(","))
    command = [sys.executable, "-m", "bench.tasks", "grade", options.folder, name, "--peers", peers]
    try:
        done = subprocess.run(
            [*command, "--json", "--in-process"], capture_output=True, text=True, timeout=SECONDS_FOR_A_TASK
        )
        return Grade(**json.loads(done.stdout.splitlines()[-1])["tasks"][0])
    except subprocess.TimeoutExpired:
        if "compiled" in peers:  # the delay may be the peer's
            result = grade_task(name, options, "eager")
            result.notes.append(f"with torch.compile, it did not finish in {SECONDS_FOR_A_TASK} seconds")
            return result
        return Grade(name, f"it did not finish in {SECONDS_FOR_A_TASK} seconds")
    except (ValueError, IndexError):
        return Grade(name, f"its process ended with status {done.returncode}: {done.stderr[-500:]}")


def describe(result: Grade) -> str:
    if result.problem:
        return f"{result.name:26} WRONG: {result.problem}"
    times = [f"{result.seconds['tile'] * 1e6:9.0f} us"] if result.seconds else []
    times += [f"{result.speed_up(peer):5.2f}x {peer}" for peer in result.seconds if peer != "tile"]
    return "  ".join([f"{result.name:26} right", *times, *result.notes])


def main() -> int:
    options = parse_options()
    names = options.names or [name for name in TASKS if hasattr(SETS[options.set], name)]
    if options.action == "write":
        options.folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (options.folder / f"{name}.md").write_text(TASKS[name].statement(), encoding="utf-8")
        return 0
    torch.set_num_threads(int(os.environ.setdefault("TILE_NUM_THREADS", str(torch.get_num_threads()))))
    grades = []
    for name in names:
        grades.append(grade_task(name, options, options.peers))
        if not options.json:
            print(describe(grades[-1]), flush=True)
    totals = {"right": sum(not each.problem for each in grades)}
    for peer in () if options.peers == "none" else options.peers.split(","):
        totals[f"at least as fast as {peer}"] = sum(each.speed_up(peer) >= 1 for each in grades)
    if options.json:
        print(json.dumps({"tasks": [dataclasses.asdict(each) for each in grades], "totals": totals}))
    else:
        print(f"Of {len(grades)}: " + "; ".join(f"{count} {what}" for what, count in totals.items()))
    return int(totals["right"] < len(grades))


if __name__ == "__main__":
    sys.exit(main())
