"""Runs one program on a target, and names the way in which it fails."""

import json
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import TARGETS, TILECC, errors_of

from .generate import options_of
from .shrink import shrink

CPU_SECONDS = 30
WALL_SECONDS = 300
UNFINISHED = "it did not finish"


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


def run(source, target, variants=2):
    """A Failure, or None."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.tile")
        path.write_text(source)
        command = [
            "prlimit",
            f"--cpu={CPU_SECONDS}",
            TILECC,
            "test",
            path,
            "--json",
            f"--variants={variants}",
            *TARGETS[target],
            *options_of(source),
        ]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=WALL_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            return Failure(target, UNFINISHED)
    if done.returncode == 0:
        return None
    if done.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        return Failure(target, UNFINISHED)
    if done.returncode != 1 or not done.stdout.startswith("{"):
        return Failure(target, f"a crash with status {done.returncode}\n{done.stderr[-1500:]}")
    return Failure(target, errors_of(json.loads(done.stdout))[0]["message"])


def shrunk(source, failure):
    """A small program that fails in the same way, and its failure."""
    if failure.message == UNFINISHED:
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
