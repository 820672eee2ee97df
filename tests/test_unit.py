"""Runs each C program of tests/unit, which passes by exiting with 0."""

import subprocess

import pytest
from harness import BUILD, ROOT, TESTS


@pytest.mark.parametrize("name", sorted(path.stem for path in (TESTS / "unit").glob("*.c")))
def test_unit(name):
    program = BUILD / "unit" / name
    if BUILD == ROOT and not program.exists():
        pytest.skip("a bundle has no unit tests")
    done = subprocess.run([program], capture_output=True, text=True, cwd=ROOT, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
