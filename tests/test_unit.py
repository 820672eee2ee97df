"""Runs each C program of tests/unit, which passes by exiting with 0."""

import os

import pytest
from harness import BUILD, TESTS, run_unit


@pytest.mark.parametrize("name", sorted(path.stem for path in (TESTS / "unit").glob("*.c")))
def test_unit(name):
    run_unit(name, env=os.environ | {"TILE_X86_MODELS": str(BUILD / "lib/libtile_x86_sim.so")})
