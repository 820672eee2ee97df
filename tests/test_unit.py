"""Runs each C program of tests/unit, which passes by exiting with 0."""

import pytest
from harness import TESTS, run_unit


@pytest.mark.parametrize("name", sorted(path.stem for path in (TESTS / "unit").glob("*.c")))
def test_unit(name):
    run_unit(name)
