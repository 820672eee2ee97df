"""Names, paths, notes and strings stay text wherever they are written, and no locale changes a number."""

import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from harness import BUILD, ROOT, TILECC, run_kernel, tilecc

NAMES = [
    "main",
    "exit",
    "memcpy",
    "expf",
    "abort",
    "struct",
    "register",
    "ret",
    "entry",
    "größe",
    "tile_print",
]
RESERVED = "".join(
    f"""
@check(NULL=37, volatile=3)
def {name}(double: f32[NULL], errno: inout[f32[NULL]], volatile: int, tid: f32 = 2) -> f32[NULL]:
    errno[...] = exp(double)
    return double * tid + volatile
"""
    for name in NAMES
)
AWKWARD = 'a "b" */ %s%n <i>&amp; [c](d) ![e] _f_ ~~g~~ $h$ \\ | `\n.entry \x1b é'
FILE_NAME = AWKWARD.replace("/", "")
NOT_UTF8 = os.fsdecode(b"caf\xe9")
PRINTS = f"""
@check(N=3)
@bench(N=3)
def speak(x: f32[N]) -> f32[N]:
    {AWKWARD!r}
    y = empty((N,), f32)
    for i in grid(1):
        print({AWKWARD!r})
        assert x[0] < 100, {AWKWARD!r}
        y[:] = x[:] + 1
    return y
"""


def test_names_that_c_and_assemblers_reserve(on_target, write_tile):
    assert f"{len(NAMES)} passed" in tilecc("test", write_tile(RESERVED), *on_target, "--variants=1").stdout


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_a_header_compiles_whatever_is_in_it(write_tile, tmp_path):
    tilecc(write_tile(RESERVED[: RESERVED.index("@check", 2)] + PRINTS), "-o", tmp_path / "int *%.o")
    for language in ("c", "c++"):
        flags = ["-fsyntax-only", "-Wall", "-Werror", "-include", "errno.h", f"-I{ROOT}/include"]
        subprocess.run(["cc", *flags, "-x", language, tmp_path / "int *%.h"], check=True)


def test_strings_and_paths_stay_out_of_the_assembly(on_target, write_tile):
    path = write_tile(PRINTS, f"{FILE_NAME}{NOT_UTF8}.tile")
    (y,) = run_kernel(path, {"x": np.float32([1, 2])}, *on_target, "--debug")
    assert y.tolist() == [2, 3]
    assert AWKWARD in tilecc("run", path, f"x={path.parent}/x.npy", *on_target).stdout


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.parametrize("source", [PRINTS, RESERVED], ids=["strings", "names"])
def test_ptxas_takes_any_path_string_and_name(write_tile, tmp_path, source):
    """The simulator reads PTX more forgivingly than ptxas does."""
    path = write_tile(source, f"{FILE_NAME}{NOT_UTF8}.tile")
    for name in re.findall(r"def (\w+)", source):
        tilecc(path, "-k", name, "-t", "sm_90a", "--debug", "--emit", "bin", "-o", tmp_path / "kernel.cubin")
        assert (tmp_path / "kernel.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("source", [PRINTS.encode(), b"x = 'caf\xe9'\n"], ids=["passes", "is refused"])
def test_json_is_utf8_whatever_the_path_and_the_source_are(tmp_path, source):
    path = tmp_path / f"{FILE_NAME}{NOT_UTF8}.tile"
    path.write_bytes(source)
    printed = subprocess.run([TILECC, "test", path, "--json"], capture_output=True, check=False).stdout
    document = json.loads(printed.decode("utf-8"))
    (only,) = document["results"] or document["diagnostics"]
    assert only["file"] == f"{tmp_path}/{FILE_NAME}caf\N{REPLACEMENT CHARACTER}.tile"


def test_a_note_in_the_log_and_its_reports(write_tile, tmp_path):
    log, source = (
        tmp_path / "log.jsonl",
        "@check(N=3)\n@bench(N=3)\ndef f(x: f32[N]) -> f32[N]:\n    return x + 1\n",
    )
    tilecc("bench", write_tile(source), "--log", log, "--note", AWKWARD + NOT_UTF8)
    note = f"{AWKWARD}caf\N{REPLACEMENT CHARACTER}"
    assert json.loads(log.read_text(encoding="utf-8"))["note"] == note
    for kind in ("svg", "md"):
        tilecc("bench", "--log", log, "--report", kind, "-o", tmp_path / f"report.{kind}")
    titles = ElementTree.parse(tmp_path / "report.svg").iter("{http://www.w3.org/2000/svg}title")
    assert next(titles).text == "1: " + note.replace("\n", " ").replace("\x1b", " ")
    rows = (tmp_path / "report.md").read_text(encoding="utf-8").splitlines()
    assert len(rows) == 3
    assert r"""| a "b" \*/ %s%n \<i>\&amp; \[c](d) !\[e] \_f\_ \~\~g\~\~ \$h\$ \\ \| \` .entry""" in rows[2]


HOST_WITH_COMMAS = '''
import locale, numpy, tilecc
locale.setlocale(locale.LC_ALL, "")
assert locale.str(1.5) == "1,5"
ops = tilecc.compile("""
def f(x: f32[N], by: f32 = 1, more: const[float] = 0.125) -> f32[N]:
    assert more < 0.3, "too much"
    print(0.75, by, more)
    return x * by + 1.5 + more
""", defines={"by": 2.5})
x = numpy.float32([2])
print(ops.f(x).tolist(), ops.f(x, more=0.25).tolist())
try:
    ops.f(x, more=0.5)
except Exception as error:
    print(str(error).count("0,5"), "too much" in str(error))
print(locale.str(1.5))
'''


def test_a_host_whose_locale_has_a_decimal_comma(tmp_path):
    (tmp_path / "commas.def").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    )
    if shutil.which("localedef"):
        subprocess.run(
            ["localedef", "-c", "-i", "commas.def", "./commas"],
            cwd=tmp_path,
            capture_output=True,
            check=False,
        )
    if not (tmp_path / "commas/LC_NUMERIC").exists():
        pytest.skip("no locale can be built here")
    variables = {"LOCPATH": str(tmp_path), "LC_NUMERIC": "commas", "PYTHONPATH": str(BUILD / "python")}
    done = subprocess.run(
        [sys.executable, "-c", HOST_WITH_COMMAS], env=variables, capture_output=True, text=True, check=False
    )
    assert done.stdout == "0.75 2.5 0.125\n0.75 2.5 0.25\n[6.625] [6.75]\n0 True\n1,5\n", done.stderr
