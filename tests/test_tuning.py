"""tilecc tune, tuning files, and tuning from Python. No test depends on which candidate is fastest."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import TILECC, errors_of, run_kernel, tilecc, tilecc_json

import tilecc as tile

# Its result shows which constant it was compiled with.
REVEALING = """
@bench(N=100)
def reveal(x: f32[N]) -> f32[N]:
    SHOWN = tune(1, 2)
    return 0 * x + SHOWN
"""
SCALE = """
@bench(M=64, N=300)
def scale(x: f32[M, N], count: inout[f32[M, N]]) -> f32[M, N]:
    BLOCK = tune(4, 64)
    y = empty((M, N), f32)
    for m, n in grid(tiles(M), tiles(N, size=BLOCK)):
        y[m, n] = 2 * x[m, n]
        count[m, n] += 1
    return y
"""
TROUBLED = """
@bench(N=100, flag=zeros((1,), i32))
def troubled(x: f32[N], flag: inout[i32[1]]) -> f32[N]:
    KIND = tune("right", %s)
    y = empty((N,), f32)
    for n in grid(tiles(N, size=16)):
        if KIND == "hangs":
            while atomic_load(flag[0]) == 0:
                pass
        if KIND == "broken":
            y[n] = x[n, n, n]
        if KIND == "spoils":
            flag[0] = 1
        store(y[n], x[n] + 1 if KIND == "wrong" else x[n], where=n != (99 if KIND == "skips" else -1))
    return y
"""


def records(path):
    lines = path.with_suffix(".tuning").read_text().splitlines()
    assert lines[0] == "tile-tuning 1"
    return [line.split("\t") for line in lines[1:] if not line.startswith("#")]


def rewrite_record(path, **changes):
    names = ["kernel", "program", "target", "device", "size_class", "constants", "settings", "note"]
    fields = dict(zip(names, records(path)[0], strict=True)) | changes
    path.with_suffix(".tuning").write_text("tile-tuning 1\n" + "\t".join(fields.values()) + "\n")


def outcomes(document):
    return {each["choice"]: each["outcome"] for each in document["results"][0]["candidates"]}


@pytest.fixture
def revealing(write_tile):
    """A file whose tuning for N from 65 to 128 is SHOWN=2."""
    path = write_tile(REVEALING)
    tilecc("tune", path, "--budget", 0.001)
    rewrite_record(path, constants="SHOWN=2")
    return path


def shown(kernel, length):
    return kernel(np.zeros(length, np.float32))[0]


def test_it_searches_constants_and_sizes_and_keeps_the_winner(write_tile):
    path = write_tile(SCALE.replace("M=64", "M=5000").replace("N=300", "N=8"))
    document = tilecc_json("tune", path, "--budget", 6)
    result, tried = document["results"][0], outcomes(document)
    assert tried[""] == tried["BLOCK=64"] == "timed" and any("sizes=" in choice for choice in tried)
    assert result["choice"] in tried and result["median_us"] <= result["default_us"]
    assert [record[4] for record in records(path)] == ["M=4097..8192 N=5..8"]
    assert tilecc_json("explain", path)["kernels"][0]["tuning"] == result["choice"]
    tilecc("bench", path)


def test_the_cost_model_ranks_candidates(write_tile):
    path = write_tile(
        SCALE.replace("tune(4, 64)", "tune(16, 1, 256, 4)").replace("tiles(M)", "tiles(M, size=8)")
    )
    candidates = tilecc_json("tune", path, "--budget", 120)["results"][0]["candidates"]
    assert [each["choice"] for each in candidates] == ["", "BLOCK=256", "BLOCK=4", "BLOCK=1"]
    assert candidates[1]["estimate_us"] < candidates[0]["estimate_us"] < candidates[2]["estimate_us"]


def test_the_cost_model_rules_out_tiles_that_leave_cores_idle(write_tile):
    path = write_tile("""
@bench(N=2 * 32768)
def twice(x: f32[N]) -> f32[N]:
    y = empty((N,), f32)
    for n in grid(tiles(N, multiple=32768)):
        y[n] = 2 * x[n]
    return y
""")
    result = tilecc_json("tune", path, "--set", "cores=2")["results"][0]
    assert result["pruned"] and [each["choice"] for each in result["candidates"]] == [""]


def test_bad_candidates_are_dropped(write_tile):
    path = write_tile(TROUBLED % '"wrong", "skips", "spoils", "broken", "hangs"')
    document = tilecc_json("tune", path, "--budget", 120)
    assert outcomes(document) == {
        "": "timed",
        "KIND=wrong": "wrong",
        "KIND=skips": "wrong",
        "KIND=spoils": "wrong",
        "KIND=hangs": "late",
    }
    assert document["results"][0]["choice"] == ""
    assert any("never written at [99]" in each["message"] for each in document["diagnostics"])


def spinning_child(parent):
    """The worker that has been running for long, which only the candidate that hangs does."""
    children = Path(f"/proc/{parent}/task/{parent}/children")
    if not children.exists():
        pytest.skip("this kernel does not list a process's children")
    for child in children.read_text().split():
        try:
            ticks = int(Path(f"/proc/{child}/stat").read_text().split()[13])
        except OSError:
            continue
        if ticks > 0.3 * os.sysconf("SC_CLK_TCK"):
            return int(child)
    return None


def test_a_worker_that_faults_costs_only_its_candidate(write_tile):
    command = [TILECC, "tune", write_tile(TROUBLED % '"hangs", "also_right"'), "--budget", "120", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tuner:
        while tuner.poll() is None and not (worker := spinning_child(tuner.pid)):
            time.sleep(0.02)
        if tuner.returncode is None:
            os.kill(worker, signal.SIGSEGV)
        document = json.loads(tuner.communicate()[0])
    assert tuner.returncode == 0 and outcomes(document)["KIND=also_right"] == "timed"
    assert outcomes(document)["KIND=hangs"] == ("crashed" if worker else "late")


def test_a_wrong_default_is_an_error(write_tile):
    source = "def formula(x: f32[N]) -> f32[N]:\n    return x\n"
    path = write_tile(source + REVEALING.replace("N=100", "against=formula, N=100"))
    assert "before any tuning" in errors_of(tilecc_json("tune", path, status=1))[0]["message"]
    assert not path.with_suffix(".tuning").exists()


@pytest.mark.parametrize("lengths", [(64, 65, 128, 129, 100), (100, 129, 64, 65, 128)])
def test_a_tuning_serves_its_size_class_in_any_order(revealing, lengths):
    kernel = tile.load(revealing).reveal
    assert [shown(kernel, n) for n in lengths] == [2 if 65 <= n <= 128 else 1 for n in lengths]


@pytest.mark.parametrize("ending", ["\r\n", "\r", "  \n \n"])
def test_a_file_that_an_editor_saved(revealing, ending):
    path = revealing.with_suffix(".tuning")
    path.write_bytes(path.read_text().replace("\n", ending).encode("utf-8-sig"))
    assert shown(tile.load(revealing).reveal, 100) == 2


def test_the_cache_follows_the_file(revealing):
    assert shown(tile.load(revealing).reveal, 100) == 2
    revealing.with_suffix(".tuning").unlink()
    assert shown(tile.load(revealing).reveal, 100) == 1


def test_the_caller_wins_over_a_tuning(revealing):
    assert shown(tile.load(revealing, settings={"tuning": 0}).reveal, 100) == 1
    assert shown(tile.load(revealing, defines={"SHOWN": 1}).reveal, 100) == 1
    assert run_kernel(revealing, {"x": np.zeros(100, np.float32)})[0][0] == 2


def test_layout_and_other_entries_leave_a_tuning_good(revealing):
    restyled = REVEALING.replace("(1, 2)", "(\n1,  # why\n2,\n)").replace(
        "    SHOWN =", '    "Says."\n    SHOWN='
    )
    revealing.write_text("def other(x: f32[N]) -> f32[N]:\n    return x\n\n@check(N=3)" + restyled)
    assert shown(tile.load(revealing).reveal, 100) == 2
    assert not tilecc("check", revealing).stderr


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("kernel.tile", "+ SHOWN", "+ SHOWN + 0"),
        ("parts.tile", "ZERO * x", "x * ZERO"),
        ("parts.tile", "0", "0.0"),
    ],
)
def test_an_edit_to_what_it_reaches_makes_a_tuning_stale_and_says_so(write_tile, name, old, new):
    write_tile("ZERO = 0\ndef blank(x):\n    return ZERO * x\n", "parts.tile")
    path = write_tile("from parts import blank as wipe\n" + REVEALING.replace("0 * x", "wipe(x)"))
    tilecc("tune", path, "--budget", 0.001)
    rewrite_record(path, constants="SHOWN=2")
    edited = path.with_name(name)
    edited.write_text(edited.read_text().replace(old, new))
    with pytest.warns(UserWarning, match="`reveal` has changed since it was tuned"):
        assert shown(tile.load(path).reveal, 100) == 1
    assert "1 of its tunings no longer applies" in tilecc("check", path).stderr
    assert "not tuned" in tilecc("explain", path).stdout
    tilecc("tune", path, "--budget", 0.001)
    assert len(records(path)) == 1 and not tilecc("check", path).stderr


def test_the_program_field_is_fixed_for_good(write_tile):
    path = write_tile("""
@bench(N=9, T=f16, bias=None, mode="a b", BLOCK=8)
def f(x: T[N], bias: T[N] | None, by: f32 = 1, mode: const[str] = 'c', on: const[bool] = True) -> f32[N]:
    BLOCK = tune(4, 8)
    return x * by
""")
    tilecc("tune", path, "--budget", 0.001, "--set", "strict=1")
    words = "x=f16[1d] by=f32 mode=a%20b on=True return=f32 BLOCK=8 strict=1"
    assert records(path)[0][1] == f"61ac721eff376101 {words}"


def test_tuning_again_keeps_comments_and_other_devices(revealing):
    rewrite_record(revealing, device="another")
    path = revealing.with_suffix(".tuning")
    path.write_text(before := path.read_text() + "# Measured in the rack.\n")
    for _ in range(2):
        tilecc("tune", revealing, "--budget", 0.001)
    assert len(records(revealing)) == 2 and path.read_text().endswith(before.split("\n", 1)[1])


def test_a_winner_that_no_longer_suits_is_left_out_whole(revealing, tmp_path):
    rewrite_record(revealing, settings="sizes=8,8,8")
    assert shown(tile.load(revealing).reveal, 100) == 1
    assert "without its tuning, SHOWN=2 sizes=8,8,8" in tilecc(revealing, "-o", tmp_path / "a.o").stderr
    assert "tuning" not in tilecc_json("explain", revealing)["kernels"][0]


@pytest.mark.parametrize("change", [{"device": "another"}, {"target": "sm_80"}, {"constants": "SHOWN=3"}])
def test_a_tuning_that_does_not_apply_is_passed_over(revealing, change):
    rewrite_record(revealing, **change)
    assert shown(tile.load(revealing).reveal, 100) == 1


def test_a_tuning_that_fails_gives_way_to_the_default(write_tile):
    path = write_tile(REVEALING.replace("    return", "    assert N % SHOWN == 0\n    return"))
    tilecc("tune", path, "--budget", 0.001)
    rewrite_record(path, constants="SHOWN=2")
    assert shown(tile.load(path).reveal, 101) == 1


def test_an_object_uses_the_tuning(revealing, tmp_path):
    tilecc(revealing, "-o", "reveal.o", "--depfile", "reveal.d", cwd=tmp_path)
    assert "kernel.tuning" in (tmp_path / "reveal.d").read_text()
    tuned = (tmp_path / "reveal.o").read_bytes()
    rewrite_record(revealing, constants="SHOWN=1")
    tilecc(revealing, "-o", "reveal.o", cwd=tmp_path)
    assert (tmp_path / "reveal.o").read_bytes() != tuned


def test_cases_of_one_size_class_keep_their_own_winners(write_tile):
    path = write_tile(REVEALING.replace("N=100", "N=[100, 120, 300]"))
    for _ in range(2):
        tilecc("tune", path, "--budget", 0.001)
        assert [record[4] for record in records(path)] == ["N=257..512", "N=120", "N=65..128"]


@pytest.mark.parametrize("text", ["", "tile-tuning 2\n", "tile-tuning 1\nreveal\tshort\n", "\0"])
def test_a_damaged_file_is_ignored_and_never_overwritten(write_tile, text):
    path = write_tile(REVEALING)
    path.with_suffix(".tuning").write_text(text)
    with pytest.warns(UserWarning, match="is not used"):
        assert shown(tile.load(path).reveal, 100) == 1
    assert "is not used" in tilecc("check", path).stderr
    assert "cannot add to" in tilecc("tune", path, status=1).stderr
    assert path.with_suffix(".tuning").read_text() == text


def test_given_sizes(write_tile):
    path = write_tile(
        "@check(M=37, N=50)\ndef twice(x: f32[M, N]) -> f32[M, N]:\n    return x.T.T * sum(x, axis=0)"
    )
    picked = tilecc_json("explain", path)["kernels"][0]["sizes"]
    setting = "sizes=" + ",".join(["96"] * len(picked))
    assert tilecc_json("explain", path, "--set", setting)["kernels"][0]["sizes"] == [96] * len(picked)
    tilecc("test", path, "--set", setting)
    document = tilecc_json("explain", path, "--set", f"{setting},3")
    assert document["kernels"][0]["sizes"] == picked and "keeps the" in document["diagnostics"][0]["message"]


@pytest.mark.parametrize(
    "words", ["--budget 0", "--budget nan", "-t interp", "-t nothing", "--set sizes=a", "--simulate"]
)
def test_wrong_command_line(write_tile, words):
    tilecc("tune", write_tile(REVEALING), *words.split(), status=2)


def test_python_tunes_on_copies_and_saves(write_tile):
    path = write_tile(SCALE)
    kernel = tile.load(path).scale
    x, count = np.random.rand(64, 600).astype(np.float32)[::-1, ::2], np.zeros((64, 300), np.float32)
    kernel(x, count)
    found = tile.tune(kernel, (x,), {"count": count}, seconds=1)
    assert found.tried >= 1 and not found.failed and found.best_seconds <= found.default_seconds
    assert (count == 1).all() and not path.with_suffix(".tuning").exists()
    assert np.array_equal(kernel(x, count), 2 * x) and kernel.variant_count == 2
    tile.tune(kernel, (x, count), seconds=0.001, save=True)
    assert records(path)[0][4] == "M=33..64 N=257..512"


def test_python_refuses_wrong_requests():
    kernel, x = tile.compile(REVEALING).reveal, np.zeros(5, np.float32)
    for arguments, options in [
        ((x, x), {}),
        ((x[None],), {}),
        ((x,), {"seconds": -1}),
        ((x,), {"save": True}),
    ]:
        with pytest.raises(tile.ArgumentError):
            tile.tune(kernel, arguments, **options)
