"""Runs programs on a target, and names the ways in which they fail."""

import collections
import json
import os
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import NEWER_CPUS, TILECC, errors_of
from harness import TARGETS as SUITE_TARGETS

from .generate import options_of
from .shrink import shrink

TARGETS = SUITE_TARGETS | {chip: ["-t", chip, "--simulate"] for chip in NEWER_CPUS}
ASSEMBLED = "ptxas"  # only compiles, which finds the PTX that a simulator takes and a driver would refuse
TARGETS[ASSEMBLED] = ["-t", "sm_90a", "--emit", "bin"]
CPU_SECONDS = 30
WALL_SECONDS_PER_CPU_SECOND = 30
UNFINISHED = "it did not finish"
ONLY_AFTER_OTHERS = "it failed only in a process that ran other programs"
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


@dataclass(frozen=True)
class Failure:
    target: str
    message: str

    @property
    def kind(self):
        """The message without what differs from one program to the next."""
        if re.search("is wrong at|never written", self.message):
            return "a wrong result"
        return re.sub(r"%[\w.]+|\b\w*\d\w*\b|`.*?`|\[.*\]", "_", self.message.partition("\n")[0])[:80]


def tilecc_test(sources, target, variants):
    """One process for programs with the same options. A program's file is named by its place in the list."""
    seconds = CPU_SECONDS + len(sources) - 1
    with tempfile.TemporaryDirectory() as folder:
        for place, source in enumerate(sources):
            Path(folder, f"{place}.tile").write_text(source)
        action = ["test", folder, f"--variants={variants}"]
        if target == ASSEMBLED:
            action = [f"{folder}/0.tile", "-k", "kernel", "-o", f"{folder}/cubin"]
        command = ["prlimit", f"--cpu={seconds}", TILECC, *action, "--json"]
        command += [*TARGETS[target], *options_of(sources[0])]
        try:
            return subprocess.run(
                command,
                capture_output=True,
                text=True,
                timeout=WALL_SECONDS_PER_CPU_SECOND * seconds,
                check=False,
                env=os.environ | KEEP_FREED_MEMORY | {"TILE_CACHE_DIR": f"{folder}/cache"},
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, -signal.SIGKILL, "", "")


def run(source, target, variants=2):
    """A Failure, or None."""
    done = tilecc_test([source], target, variants)
    if done.returncode == 0:
        return None
    if done.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        return Failure(target, UNFINISHED)
    if done.returncode != 1 or not done.stdout.startswith("{"):
        return Failure(target, f"a crash with status {done.returncode}\n{done.stderr[-1500:]}")
    return Failure(target, errors_of(json.loads(done.stdout))[0]["message"])


def run_many(sources, target, variants):
    """Takes sources by their seeds, and gives the failures by theirs. Programs share processes, since
    starting one costs as much as compiling a program. Any that did not pass there runs again alone."""
    if target == ASSEMBLED:
        return {seed: failure for seed, source in sources.items() if (failure := run(source, target))}
    groups = collections.defaultdict(list)
    for seed, source in sources.items():
        groups[tuple(options_of(source))].append(seed)
    failures = {}
    for seeds in groups.values():
        done = tilecc_test([sources[seed] for seed in seeds], target, variants)
        results = json.loads(done.stdout).get("results", []) if done.stdout.endswith("}\n") else []
        failures_last = sorted(results, key=lambda each: not each["passed"])
        verdicts = {seeds[int(Path(each["file"]).stem)]: each for each in failures_last}
        for seed in seeds:
            verdict = verdicts.get(seed, {})
            if verdict.get("passed"):
                continue
            if failure := run(sources[seed], target, variants):
                failures[seed] = failure
            elif verdict:
                failures[seed] = Failure(target, f"{ONLY_AFTER_OTHERS}\n{verdict['message']}")
        if done.returncode not in (0, -signal.SIGKILL, -signal.SIGXCPU) and not failures.keys() & seeds:
            failures[seeds[0]] = Failure(target, f"{ONLY_AFTER_OTHERS}\n{seeds}: {done.stderr[-1500:]}")
    return failures


def shrunk(source, failure):
    """A small program that fails in the same way, and its failure."""
    if failure.message.startswith((UNFINISHED, ONLY_AFTER_OTHERS)):
        return source, failure
    variants = 1 if run(source, failure.target, 1) else 2
    failure = run(source, failure.target, variants) or failure

    def still_fails(text):
        if failure.target != "interp" and run(text, "interp", 3):
            return False
        found = run(text, failure.target, variants)
        return found is not None and found.kind == failure.kind

    small = shrink(source, still_fails)
    return small, run(small, failure.target, variants) or failure
