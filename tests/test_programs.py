"""Runs every @check of tests/values and examples on every target, and has tests/errors refused."""

import re

import pytest
from harness import errors_of, relative_name, tile_files, tilecc, tilecc_json

CHECKED = [path for path in tile_files("tests/values", "examples") if "@check" in path.read_text("utf-8")]


@pytest.mark.parametrize("path", CHECKED, ids=relative_name)
def test_checks_pass(path, on_target):
    # The AMD simulator compiles each kernel twice, and the other targets vary the sizes already.
    variants = ["--variants", 1] if on_target[1].startswith("gfx") else []
    tilecc("test", path, *on_target, *variants)


@pytest.mark.parametrize("path", tile_files("tests/errors"), ids=relative_name)
def test_refused_on_the_marked_lines(path):
    lines = path.read_text("utf-8").splitlines()
    marks = {n: mark[1] for n, line in enumerate(lines, 1) if (mark := re.search(r"# error: (.+)", line))}
    errors = errors_of(tilecc_json("check", path, status=1))
    assert marks
    assert {error.get("line") for error in errors} == set(marks), errors
    for line, word in marks.items():
        assert any(word in f"{e['message']} {e.get('fix', '')}" for e in errors if e["line"] == line), errors
