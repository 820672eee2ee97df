"""Finds the built product, and runs `tilecc` on the targets that this machine has."""

import functools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent


def _find_build():
    """A checkout has bin/ and lib/ under build/; a bundle has them at its root."""
    if "TILE_BUILD_DIR" in os.environ:
        return Path(os.environ["TILE_BUILD_DIR"]).resolve()
    return ROOT if (ROOT / "bin/tilecc").exists() else ROOT / "build"


BUILD = _find_build()
TILECC = BUILD / "bin/tilecc"

# What each target is called in test names, and the options that select it.
TARGETS = {
    "interp": ["-t", "interp"],
    "cpu": ["-t", "cpu"],
    "avx2": ["-t", "avx2"],
    "sim_sm_90a": ["-t", "sm_90a", "--simulate"],
    "sim_sm_80": ["-t", "sm_80", "--simulate"],
    "sim_gfx942": ["-t", "gfx942", "--simulate"],
    "sim_gfx1100": ["-t", "gfx1100", "--simulate"],
    "cuda": ["-t", "cuda"],
    "hip": ["-t", "hip"],
}
NEWER_CPUS = ["avx2_vnni", "avx512", "avx512_bf16", "amx"]  # with --simulate, these run on any
NEEDS_HARDWARE = {"avx2", "cuda", "hip"}


def tilecc(*arguments, status=0, timeout=600, **options):
    """Runs the command, and checks its exit status. `status=None` takes 0 or 1."""
    command = [str(TILECC), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=timeout, check=False, **options
    )
    assert done.returncode in ((0, 1) if status is None else (status,)), (
        f"{command}\nexit status {done.returncode}\n{done.stdout[-3000:]}{done.stderr[-6000:]}"
    )
    return done


def tilecc_json(*arguments, **options):
    return json.loads(tilecc(*arguments, "--json", **options).stdout)


def errors_of(document):
    return [each for each in document["diagnostics"] if each["severity"] == "error"]


@functools.cache
def why_absent(target):
    """Why this machine cannot run the target, or None. A simulator that is missing fails its tests."""
    if target.startswith("sim_gfx") and BUILD == ROOT:
        return "a bundle has no AMD simulator, which needs LLVM"
    if target not in NEEDS_HARDWARE:
        return None
    message = errors_of(tilecc_json("test", os.devnull, *TARGETS[target], status=1))[0]["message"]
    return None if "@check" in message else message


def target_options(target):
    """The options for a target. Skips the test if it cannot run here."""
    if reason := why_absent(target):
        pytest.skip(reason)
    return TARGETS[target]


def tile_files(*folders):
    return sorted(path for folder in folders for path in (ROOT / folder).rglob("*.tile"))


def relative_name(path):
    return str(path.relative_to(ROOT))


def run_kernel(path, arrays, *options):
    """Calls a file's entry point on NumPy arrays, and gives its results."""
    folder = path.parent
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    tilecc("run", path, *(f"{name}={folder / name}.npy" for name in arrays), "-o", folder / "out", *options)
    return [
        np.load(each) for each in sorted((folder / "out").glob("[0-9]*.npy"), key=lambda each: int(each.stem))
    ]


def run_unit(name, *arguments, **options):
    program = BUILD / "unit" / name
    if BUILD == ROOT and not program.exists():
        pytest.skip("a bundle has no unit tests")
    done = subprocess.run(
        [program, *arguments], capture_output=True, text=True, cwd=ROOT, timeout=600, **options
    )
    if done.returncode == 77:
        pytest.skip(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def link_with_runtime(folder, *arguments, compiler=("cc", "-std=c11")):
    """Builds `folder/program` with libtile_rt alone."""
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/include", "-o", folder / "program"]
    libraries = [BUILD / "lib/libtile_rt.a", "-lm", "-lpthread", "-ldl"]
    subprocess.run([*compiler, *flags, *arguments, *libraries], cwd=folder, check=True)
    return folder / "program"


def simulator_environment(target):
    """For a program that is to run on the target, with a simulator as its driver if the target is one."""
    if "--simulate" not in TARGETS[target]:
        return os.environ
    chip = TARGETS[target][1]
    kind = "CUDA" if chip.startswith("sm_") else "HIP"
    driver = str(BUILD / f"lib/libtile_{kind.lower()}_sim.so")
    return {**os.environ, f"TILE_{kind}_DRIVER": driver, f"TILE_SIM_{kind}": chip}
