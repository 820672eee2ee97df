"""Faults that tests/faults/miscompile.c plants in generated code are found, and reported."""

import pytest
from differential.generate import generate
from differential.runner import run_many
from harness import BUILD, errors_of, tilecc, tilecc_json

PLANTER = BUILD / "unit/libmiscompile.so"
BATCH, MOST_PROGRAMS = 4, 100

pytestmark = pytest.mark.skipif(not PLANTER.exists(), reason="planting faults needs the shared LLVM")


@pytest.fixture
def plant(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(PLANTER))
    monkeypatch.setenv("TILE_CACHE_MB", "0")
    return lambda fault: monkeypatch.setenv("PLANTED_FAULT", fault)


@pytest.mark.parametrize(
    ("fault", "chip"),
    [
        ("barrier", "sim_sm_90a"),
        ("edge_mask", "sim_sm_90a"),
        ("edge_mask", "cpu"),
        ("division", "cpu"),
    ],
)
def test_random_programs_find(plant, fault, chip):
    plant(fault)
    for first in range(0, MOST_PROGRAMS, BATCH):
        sources = {seed: generate(seed) for seed in range(first, first + BATCH)}
        if failures := run_many(sources, chip, variants=1):
            break
    assert failures
    plant("none")
    assert not run_many({seed: sources[seed] for seed in failures}, chip, variants=1)


def test_a_crash_in_a_kernel_is_an_error_and_not_a_signal(plant, write_tile):
    plant("stray_write")
    path = write_tile("@check(N=1000000)\ndef twice(x: f32[N]) -> f32[N]:\n    return 2 * x\n")
    cause = "internal error: tilecc was stopped by an access outside memory"
    assert tilecc("test", path, status=1).stderr == f"error: {cause}\n"
    assert errors_of(tilecc_json("test", path, status=1))[0]["message"] == cause
