"""The passes on their own: every program is lowered with the verifier on, and the result is interpreted."""

import subprocess

import pytest
from differential.generate import generate
from harness import BUILD, ROOT, relative_name, tile_files

CORNERS = ROOT / "tests/passes/corners.tile"
PROGRAMS = [CORNERS, *tile_files("examples/fusion"), *tile_files("tests/values")]


def check_passes(*arguments):
    tool = BUILD / "unit/check_passes"
    if not tool.exists():
        pytest.skip("this build has no unit tests")
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize(
    "path", [path for path in PROGRAMS if "@check" in path.read_text()], ids=relative_name
)
def test_with_tiny_limits(path):
    check_passes("tiny", path)


@pytest.mark.parametrize(
    "options", ["sm_90a", "--general avx512", "--strict sm_80", "--unfused avx2", "--source sm_90a"]
)
def test_corners(options):
    check_passes(*options.split(), CORNERS)


@pytest.mark.parametrize(
    "path",
    [*tile_files("examples/fusion"), ROOT / "tests/values/memory_order_and_atomics.tile"],
    ids=relative_name,
)
def test_emitted_source_gives_the_same_results(path):
    check_passes("--source", "tiny", path)


@pytest.mark.parametrize("kind", ["formula", "mixed"])
def test_random_programs(write_tile, kind):
    for seed in range(300, 315):
        check_passes("tiny", write_tile(generate(seed, kind)))
        check_passes("--source", "--unfused", "sm_90a", write_tile(generate(seed, kind)))
