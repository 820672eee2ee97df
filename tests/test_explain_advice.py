"""The roofline, the registers and the remarks on missed fast paths in `tilecc explain`."""

import os
import shutil

import pytest
from harness import ROOT, tilecc_json

MATMUL = (ROOT / "examples/tour/matmul.tile", "-k", "matmul")
SIZES = "@bench(M=2048, N=2048)\n"


def explained(*arguments, **options):
    return tilecc_json("explain", *arguments, **options)["kernels"][0]


def test_roofline(write_tile):
    product = explained(*MATMUL, "-t", "sm_90a")
    assert product["limited_by"] == "arithmetic" and product["remarks"] == []
    assert product["flops_per_byte"] == pytest.approx(4096 / 3, rel=1e-3)
    assert product["roofline_us"] == pytest.approx(2 * 4096**3 / 989e6, rel=1e-3)
    copy = explained(
        write_tile(SIZES + "def f(x: f32[M, N]) -> f32[M, N]:\n    return x + 1"), "-t", "sm_90a"
    )
    assert copy["limited_by"] == "memory" and copy["roofline_us"] == pytest.approx(8 * 2048**2 / 3350e3)


def test_the_roofline_counts_a_tensor_once(write_tile):
    stencil = "def f(x: f32[M, N]) -> f32[M, N]:\n    return x + x[1 : M + 1] + x[2 : M + 2]"
    kernel = explained(write_tile(SIZES + stencil), "-t", "sm_90a")
    assert kernel["roofline_us"] == pytest.approx(8 * 2048**2 / 3350e3)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
def test_registers_come_from_ptxas():
    assert 64 < explained(*MATMUL, "-t", "sm_80")["grids"][0]["registers"] <= 255


def test_registers_are_unknown_without_ptxas():
    grid = explained(*MATMUL, "-t", "sm_80", env=os.environ | {"PATH": ""})["grids"][0]
    assert "registers" not in grid and "without ptxas" in grid["notes"][-1]


@pytest.mark.parametrize(
    ("chip", "axes", "statement", "cause"),
    [
        ("avx512", "tiles(M), tiles(N)", "y[m, n] = x[m, n * n % N]", "gathers"),
        ("avx512", "M, tiles(N, size=4)", "y[m, n] = x[m, n]", "tiles of 4 fill little"),
        ("avx512", "M, tiles(N)", "atomic_add(y[0, n * n % N], x[m, n])", "atomics go one"),
        ("avx512", "M, N", "y[m, n] = x[m, n]", "one element at a time"),
        ("sm_90a", "tiles(M), tiles(N)", "y[m, n] = x[m, n + m[0]]", "one element at a time"),
        ("sm_90a", "tiles(M), tiles(N)", "y[m, n] = x[m, :32] @ x[:32, n]", "no matrix instruction"),
        ("sm_90a", "1, 1", "y[m, :] = sum(x, axis=0)", "only 1 of 132"),
    ],
)
def test_a_missed_fast_path_has_its_line_and_remedy(write_tile, chip, axes, statement, cause):
    header = f"{SIZES}def f(x: f32[M, N], y: inout[f32[M, N]]):\n"
    source = f"{header}    for m, n in grid({axes}):\n        {statement}"
    remarks = [
        each for each in explained(write_tile(source), "-t", chip)["remarks"] if cause in each["message"]
    ]
    assert remarks and remarks[0]["line"] in (3, 4) and remarks[0]["fix"]


LOOKUP = """
@bench(N=2**20, T=%s, ids=randint(0, 256, (N,)))
def f(table: T[256], ids: i32[N]) -> T[N]:
    return table[ids]
"""


def test_a_lookup_gets_only_advice_that_it_can_follow(write_tile):
    for chip in ("avx512", "sm_90a"):
        assert explained(write_tile(LOOKUP % "f32"), "-t", chip)["remarks"] == []
    [remark] = explained(write_tile(LOOKUP % "u8"), "-t", "avx512")["remarks"]
    assert "32 bits" in remark["fix"]


def test_a_tiny_grid_beside_a_large_one_gets_no_remark(write_tile):
    source = """def f(x: f32[M, N], y: inout[f32[M, N]], z: inout[f32[64]]):
    for m in grid(tiles(64)):
        z[m] = x[m, 0]
    for m, n in grid(tiles(M), tiles(N)):
        y[m, n] = x[m, n]
"""
    assert explained(write_tile(SIZES + source), "-t", "avx512")["remarks"] == []


@pytest.mark.parametrize("chip", ["avx512", "sm_90a"])
def test_a_small_private_tensor_is_no_traffic(write_tile, chip):
    source = """def f(x: u8[M, N]) -> i32[M, 256]:
    y = empty((M, 256), i32)
    for m in grid(M):
        counts = zeros((256,), i32)
        for n in range(N):
            counts[x[m, n]] += 1
        y[m, :] = counts
    return y
"""
    kernel = explained(write_tile(SIZES + source), "-t", chip)
    assert (kernel["bytes_read"], kernel["bytes_written"]) == (2048**2, 2048 * 256 * 4)


def test_a_sum_in_a_store_target_is_pointed_out(write_tile):
    source = """def f(x: f32[M, N], y: inout[f32[M, N]]):
    for n in grid(tiles(N, size=64)):
        totals = zeros((2, n), f32)
        for m in range(M):
            for i in unroll(2):
                totals[i, :] += x[m, n + i]
        y[:2, n] = totals
"""
    [remark] = explained(write_tile(SIZES + source), "-t", "avx512")["remarks"]
    assert remark["line"] == 7 and "through memory" in remark["message"]


def test_a_factor_that_is_copied_first_is_pointed_out(write_tile):
    source = "def f(a: bf16[M, N + 1], b: bf16[N + 1, M]) -> bf16[M, M]:\n    return a @ b"
    [remark] = explained(write_tile(SIZES + source), "-t", "sm_90a")["remarks"]
    assert remark["line"] == 3 and "aligned rows" in remark["message"]
