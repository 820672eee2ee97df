"""Runs the @checks of tests/values and examples on every target, and has tests/errors refused."""

import re

import pytest
from harness import errors_of, relative_name, tile_files, tilecc, tilecc_json

CHECKED = [path for path in tile_files("tests/values", "examples") if "@check" in path.read_text("utf-8")]

# Without --thorough, how many cases of each entry point run, and in how many variants: in tests/values, and
# in examples. Each target takes other cases. These keep the suite inside CI's time.
ALL = 1000
SHARES = {
    "interp": ((ALL, 3), (4, 3)),
    "cpu": ((ALL, 2), (3, 2)),
    "avx2": ((2, 2), (1, 1)),
    "sim_sm_90a": ((6, 2), (2, 1)),
    "sim_sm_80": ((2, 2), (1, 1)),
    "cuda": ((ALL, 3), (ALL, 2)),
    "hip": ((ALL, 3), (ALL, 2)),
}
LEAST_SHARE = ((2, 1), (1, 1))


@pytest.mark.parametrize("path", CHECKED, ids=relative_name)
def test_checks_pass(path, target, on_target, pytestconfig):
    cases, variants = SHARES.get(target, LEAST_SHARE)[relative_name(path).startswith("examples")]
    share = [] if pytestconfig.getoption("thorough") else ["--cases", cases, "--variants", variants]
    tilecc("test", path, *on_target, *share, timeout=3600)


@pytest.mark.parametrize("path", tile_files("tests/errors"), ids=relative_name)
def test_refused_on_the_marked_lines(path):
    lines = path.read_text("utf-8").splitlines()
    marks = {n: mark[1] for n, line in enumerate(lines, 1) if (mark := re.search(r"# error: (.+)", line))}
    errors = errors_of(tilecc_json("check", path, status=1))
    assert marks
    assert {error.get("line") for error in errors} == set(marks), errors
    for line, word in marks.items():
        assert any(word in f"{e['message']} {e.get('fix', '')}" for e in errors if e["line"] == line), errors
