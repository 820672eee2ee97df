"""tilecc's options and exit statuses, --emit, `bench` and `targets`."""

import json
import re
import shutil

import pytest
from harness import ROOT, errors_of, tilecc, tilecc_json

SOFTMAX = ROOT / "examples/tour/softmax.tile"
MATMUL = ROOT / "examples/tour/matmul.tile"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a .tile file or a subcommand"),
        (["tset", SOFTMAX], "no subcommand 'tset'"),
        (["check"], "'check' needs a file"),
        ([SOFTMAX, MATMUL], "does not take"),
        ([SOFTMAX, "--fast"], "no option '--fast'"),
        ([SOFTMAX, "-x"], "no option '-x'"),
        ([SOFTMAX, "-k"], "-k needs a value"),
        ([SOFTMAX, "-D", "T"], "-D takes NAME=VALUE"),
        ([SOFTMAX, "-t", "z80"], "no target 'z80'"),
        ([SOFTMAX, "--emit", "exe"], "--emit takes"),
        ([SOFTMAX, "--emit", "bin", "-o", "x"], "name it with -k"),
        ([SOFTMAX, "--set", "speed=11"], "no setting 'speed'"),
        ([SOFTMAX, "--set", "stages=many"], "'stages' takes an integer"),
        ([SOFTMAX, "-o", "softmax.tile"], "-o names the object"),
        (["check", SOFTMAX, "--emit", "ir"], "'check' does not take --emit"),
        (["bench", SOFTMAX, "-t", "interp"], "times hardware"),
    ],
)
def test_a_wrong_command_line_has_status_2(arguments, message, tmp_path):
    assert message in tilecc(*arguments, status=2, cwd=tmp_path).stderr
    done = tilecc("--json", *arguments, status=2, cwd=tmp_path)
    assert message in errors_of(json.loads(done.stdout))[0]["message"]
    assert not done.stderr
    assert not list(tmp_path.iterdir())


def test_help_and_version():
    assert tilecc("--help").stdout.startswith("Usage: tilecc FILE.tile")
    assert tilecc("--version").stdout == f"tilecc {tilecc_json('--version')['version']}\n"


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    assert "absent.tile" in tilecc(tmp_path / "absent.tile", status=1).stderr
    assert "entry points are softmax, softmax_tiled" in tilecc(SOFTMAX, "-k", "sofmax", status=1).stderr
    assert "cannot write" in tilecc(SOFTMAX, "--emit", "ir", "-o", tmp_path / "no/folder", status=1).stderr
    monkeypatch.setenv("TILE_CUDA_DRIVER", str(tmp_path / "libcuda.so.1"))
    assert "the NVIDIA driver cannot be loaded" in tilecc(SOFTMAX, "-t", "cuda", status=1).stderr
    assert ".target sm_80" in tilecc(SOFTMAX, "-t", "sm_80", "--emit", "asm").stdout


@pytest.mark.parametrize(
    ("kind", "chip", "fragment"),
    [
        ("tile", "avx2", "def softmax("),
        ("ir", "avx2", "grid"),
        ("schedule", "sm_90a", "grid"),
        ("mlir", "avx2", "vector<8xf32>"),
        ("llvm", "avx512", "<16 x float>"),
        ("asm", "avx512", "zmm"),
        ("asm", "sm_90a", "shfl.sync"),
    ],
)
def test_emit(kind, chip, fragment, tmp_path):
    arguments = SOFTMAX, "-k", "softmax", "-t", chip, "--emit", kind
    text = tilecc(*arguments).stdout
    assert fragment in text
    assert tilecc_json(*arguments)["text"] == text
    assert tilecc(*arguments, "-o", tmp_path / "out").stdout == ""
    assert (tmp_path / "out").read_text() == text


def test_defines_win_over_the_first_bench():
    assert "bf16" in tilecc(SOFTMAX, "--emit", "ir").stdout
    assert "bf16" not in tilecc(SOFTMAX, "--emit", "ir", "-D", "T=f32").stdout


def test_a_formula_takes_the_bindings_of_the_kernel_that_is_checked_against_it():
    assert "bf16" in tilecc(MATMUL, "-k", "matmul_formula", "--emit", "ir").stdout


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on the PATH")
def test_emit_a_cubin(tmp_path):
    tilecc(SOFTMAX, "-k", "softmax", "-t", "sm_80", "--emit", "bin", "-o", tmp_path / "softmax.cubin")
    assert (tmp_path / "softmax.cubin").read_bytes().startswith(b"\x7fELF")


def test_a_failed_compile_leaves_the_earlier_output(write_tile, tmp_path):
    path = write_tile(
        "def f(x: f32[N]) -> f32[N]:\n    return x\n\ndef g(x: f32[N]) -> f32[N]:\n    return y\n"
    )
    (tmp_path / "kernel.o").write_text("earlier")
    tilecc(path, status=1, cwd=tmp_path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["kernel.o", "kernel.tile"]
    assert (tmp_path / "kernel.o").read_text() == "earlier"


def test_bench_reports_rates_that_follow_from_its_time():
    sizes = "-DM=32", "-DN=64", "-DK=16", "-DT=f32"
    (result,) = tilecc_json("bench", MATMUL, "-k", "matmul", *sizes)["results"]
    assert (result["name"], result["bindings"]) == ("matmul", {"M": 32, "N": 64, "K": 16, "T": "f32"})
    assert result["gb_per_s"] * result["median_us"] * 1e3 == pytest.approx(4 * (32 * 16 + 16 * 64 + 32 * 64))
    assert result["gflop_per_s"] * result["median_us"] * 1e3 == pytest.approx(2 * 32 * 64 * 16, rel=0.05)


def test_bench_does_not_time_a_wrong_kernel(write_tile):
    path = write_tile("""
def expected(x: f32[N]) -> f32[N]:
    return x * 2

@bench(against=expected, N=1000)
def wrong(x: f32[N]) -> f32[N]:
    return x * 3
""")
    document = tilecc_json("bench", path, status=1)
    assert document["results"] == []
    assert "wrong(N=1000)" in errors_of(document)[0]["message"]


def test_targets(monkeypatch):
    monkeypatch.setenv("TILE_CUDA_DRIVER", "libabsent.so")
    targets = {each["name"]: each for each in tilecc_json("targets")["targets"]}
    assert targets["cpu"]["runs"]
    assert (targets["sm_90a"]["compiles"], targets["sm_90a"]["runs"]) == (True, False)
    assert "libabsent.so" in targets["cuda"]["reason"]
    assert {each["name"] for each in tilecc_json("targets", "--simulate")["targets"] if each["runs"]} > {
        "sm_90a"
    }


@pytest.mark.parametrize("architecture", ["avx2", "sm_90a", "gfx942"])
def test_debug_gives_line_information(architecture, write_tile):
    path = write_tile("@check(N=100)\ndef grow(x: f32[N]) -> f32[N]:\n\n\n    return x * 3 + 1\n")
    line_five = re.compile(r"\.loc\s+\d+ 5 ")
    assert line_five.search(tilecc(path, "-t", architecture, "--emit", "asm", "--debug").stdout)
    assert not line_five.search(tilecc(path, "-t", architecture, "--emit", "asm").stdout)


def test_an_option_is_spelled_in_full():
    assert "no option '--em'" in tilecc(SOFTMAX, "--em", "ir", status=2).stderr
    assert "func softmax" in tilecc(SOFTMAX, "--emit=ir", "--verbose").stdout


def test_a_define_that_no_source_has_is_pointed_out():
    assert "-D NN has no effect" in tilecc("check", SOFTMAX, "-D", "NN=3", "-D", "N=3").stderr
    assert not tilecc("check", SOFTMAX, "-D", "N=3").stderr


def test_device_code_is_named_after_its_entry(tmp_path):
    document = tilecc_json(SOFTMAX, "-k", "softmax", "-t", "gfx942", "--emit", "bin", cwd=tmp_path)
    assert document["output"] == "softmax.hsaco" and (tmp_path / "softmax.hsaco").read_bytes()[1:4] == b"ELF"


@pytest.mark.parametrize(
    "words", ["--emit tile -o kernel.tile", "--emit ir -o ./helper.tile", "--depfile kernel.tile"]
)
def test_an_output_never_replaces_a_source(write_tile, tmp_path, words):
    sources = {
        "helper.tile": "ONE = 1\n",
        "kernel.tile": "from helper import ONE\ndef f(n: int) -> i64[n]:\n    return ONE\n",
    }
    for name, text in sources.items():
        write_tile(text, name)
    assert "which is an input" in tilecc("kernel.tile", *words.split(), status=2, cwd=tmp_path).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == sources


def test_an_object_and_its_header_are_replaced_together(write_tile, tmp_path):
    path = write_tile("def f(n: int) -> i64[n]:\n    return 1\n")
    (tmp_path / "kernel.o").write_text("earlier")
    (tmp_path / "kernel.h").mkdir()
    assert "cannot write 'kernel.h'" in tilecc(path, status=1, cwd=tmp_path).stderr
    assert (tmp_path / "kernel.o").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3
