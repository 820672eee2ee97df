"""Each mechanism of the NVIDIA back end is chosen where it should be, and gives right results."""

import os
import re
import shutil
import subprocess

import pytest
from harness import ROOT, TESTS, target_options, tilecc

MECHANISMS = TESTS / "nvidia/mechanisms.tile"

# kernel, architecture, options, and what its schedule must hold
CASES = [
    (
        "row_major",
        "sm_90a",
        "--set cluster=1",
        ["wgmma", "prefetch b: TMA\n", "await all but 1", "tma_store"],
    ),
    ("row_major", "sm_90a", "--set cluster=2 --set cores=4", ["tma_multicast", "clusters of 2"]),
    ("row_major", "sm_90a", "--set tma=0 --set cores=2", ["wgmma", "async_copy"]),
    ("row_major", "sm_90a", "--set stages=1", ["1 stages", "await all but 0"]),
    ("row_major", "sm_80", "--set cores=2", ["mma.sync m16n8k16", "async_copy"]),
    ("column_major", "sm_90a", "", ["wgmma", "prefetch a: TMA", "prefetch b: TMA"]),
    ("column_major", "sm_89", "", ["mma.sync m16n8k16", "async_copy"]),
    ("misaligned", "sm_90a", "", ["wgmma", "prefetch a: through the producer's registers"]),
    ("packed_first", "sm_90a", "", ["store workspace", "prefetch workspace: TMA"]),
    ("packed_first", "sm_80", "", ["store workspace"]),
    ("turned_first", "sm_90a", "", ["store workspace", "prefetch workspace: TMA"]),
    ("outer_major_bytes", "sm_90a", "", ["wgmma", "prefetch a: TMA", "prefetch b: TMA"]),
    ("few_rows", "sm_90a", "", ["wgmma m64n16k16", "await all but 1"]),
    ("long_inner_axis", "sm_90a", "", ["split among 4 blocks", "add_parts"]),
    ("long_inner_axis", "sm_90a", "--set split=8 --set tma=0", ["split among 8 blocks"]),
    ("long_inner_axis", "sm_90a", "--set split=1 --set occupancy=2", ["2 blocks for each"]),
    ("nested_sums", "sm_90a", "", ["split among 4 blocks"]),
    ("gated_prologue", "sm_90a", "", ["prefetch a: TMA", "prefetch gate: TMA", "prefetch gain: cp.async"]),
    ("paired_rows", "sm_90a", "--set cores=1", ["prefetch w: TMA", "scales: through the producer's"]),
    ("unpacked_nibbles", "sm_90a", "", ["prefetch packed: through the producer's"]),
    ("wide_values", "sm_90a", "", ["product 64x512x"]),
    ("two_chains", "sm_90a", "--set cores=1", ["await all but 1"]),
    ("shared_ingredient", "sm_90a", "", ["prefetch x: TMA"]),
    ("byte_weights", "sm_90a", "", ["wgmma m64n16k16", "prefetch w: TMA"]),
    ("both_computed", "sm_90a", "--set cores=2", ["prefetch a: TMA", "prefetch a computed factor"]),
    ("eight_bit_floats", "sm_90a", "", ["wgmma m64n64k32", "prefetch b: TMA"]),
    ("eight_bit_floats", "sm_89", "", ["mma.sync m16n8k32"]),
    ("eight_bit_floats", "sm_80", "", ["mma.sync m16n8k16"]),
    ("eight_bit_integers", "sm_90a", "", ["wgmma m64n64k32", "prefetch b: TMA"]),
    ("eight_bit_integers", "sm_80", "", ["mma.sync m16n8k32"]),
    ("rounded_to_tf32", "sm_90a", "", ["wgmma m64n64k8", "prefetch a: TMA"]),
    ("dequantised", "sm_90a", "--set cores=2", ["prefetch a: TMA", "prefetch levels: TMA"]),
    ("rounded_to_tf32", "sm_80", "", ["mma.sync m16n8k8"]),
    ("full_precision", "sm_90a", "", ["scalar_product", "prefetch a: TMA"]),
    ("odd_sizes", "sm_90a", "", ["product 128x176x48"]),
    ("gathered", "sm_90a", "", ["prefetch a: cp.async", "prefetch b: TMA"]),
    ("interior_edge", "sm_90a", "-D stop=70", ["prefetch a: TMA", "async_barrier"]),
    ("chained", "sm_90a", "-D rows=128 --set cores=2", ["take_turn", "384 threads"]),
    ("chained", "sm_90a", "-D rows=192", ["take_turn", "512 threads"]),
    ("chained", "sm_90a", "-D rows=256", ["take_turn", "640 threads"]),
    ("chained_with_empty_loops", "sm_90a", "--set cores=1", ["take_turn", "ring 0: 1 stages"]),
    ("chained", "sm_80", "-D rows=128", ["mma.sync"]),
    ("four_bit_floats", "sm_90a", "", ["wgmma m64n16k16", "prefetch packed: TMA", "add_parts"]),
    ("four_bit_floats", "sm_90a", "--set tma=0", ["prefetch packed: cp.async"]),
    ("four_bit_floats", "sm_89", "", ["streamed", "warm_cache"]),
    ("four_bit_integers", "sm_90a", "", ["wgmma m64n16k16", "prefetch words: TMA"]),
    ("four_bit_integers", "sm_80", "", ["streamed", "warm_cache"]),
    ("long_rows", "sm_90a", "", ["clusters of 8"]),
    ("running_reductions", "sm_90a", "-D M=300", ["own_fold"]),
    ("transposed", "sm_90a", "", ["load x: 16 bytes", "buffer"]),
    ("ragged_vectors", "sm_90a", "", ["load.v16.ragged"]),
    ("strided_and_shifted", "sm_90a", "", ["load.patch16"]),
    ("short_rows", "sm_90a", "", ["load.patch4", "store.patch4"]),
    ("interleaved_stores", "sm_90a", "", ["store.patch8"]),
    ("narrow_extremes", "sm_90a", "", ["True, -inf"]),
    ("summed_over_two_axes", "sm_90a", "", ["own_fold"]),
    ("histogram", "sm_90a", "", ["buffer"]),
    ("sums_of_few_rows", "sm_90a", "", ["buffer"]),
    ("flattened_planes", "sm_90a", "", ["H * W]", "load x: 16 bytes"]),
    ("flattened_total", "sm_90a", "", ["B * C * H * W", "load.v4.once"]),
    ("sorted_on_chip", "sm_90a", "", ["sort.1", "buffer"]),
    ("merged_chunks", "sm_90a", "", ["4096]", "sort.1"]),
    ("largest_by_groups", "sm_90a", "", ["(N + 15) // 16"]),
    ("scanned_down_columns", "sm_90a", "", ["(M + 63) // 64"]),
]
each_case = pytest.mark.parametrize(
    ("kernel", "architecture", "options", "expected"), CASES, ids=[" ".join(case[:3]) for case in CASES]
)


@each_case
def test_schedule_uses_the_mechanism(kernel, architecture, options, expected):
    schedule = tilecc(
        MECHANISMS, "-k", kernel, "-t", architecture, *options.split(), "--emit", "schedule"
    ).stdout
    assert [each for each in expected if each not in schedule] == [], schedule


@each_case
@pytest.mark.parametrize("place", ["simulator", "gpu"])
def test_mechanism_is_right(kernel, architecture, options, expected, place, request):
    chosen = request.config.getoption("targets")
    if ("cuda" if place == "gpu" else "sim_sm") not in chosen:
        pytest.skip("not among --targets")
    if place == "gpu":
        target_options("cuda")
        if not re.search(rf"^{architecture} .*runs here", tilecc("targets").stdout, re.MULTILINE):
            pytest.skip(f"this GPU does not run {architecture}")
    where = ["--simulate"] if place == "simulator" else []
    tilecc("test", MECHANISMS, "-k", kernel, "-t", architecture, *where, *options.split(), "--variants", "1")


@pytest.mark.parametrize(
    ("file", "kernel", "options"),
    [
        ("matmul", "matmul", ""),
        ("attention", "flash_attention", "-D causal=True"),
        ("attention", "flash_attention", "-D D=64"),
        ("conv2d", "conv2d", ""),
        ("layer_norm", "layer_norm_tiled", "-D N=32768"),
        ("../attention/flash_attention", "flash_attention_backward", ""),
        ("../attention/mla_decode", "mla_decode", ""),
        ("mxfp4", "mxfp4_linear", ""),
        ("mxfp4", "mxfp4_linear", "-D M=4096"),
    ],
)
def test_ptxas_neither_spills_nor_serialises(file, kernel, options, tmp_path):
    """ptxas repairs bad wgmma code with only a C75xx message, and the kernel is then slow."""
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    ptx = tmp_path / "kernel.ptx"
    tilecc(
        ROOT / f"examples/tour/{file}.tile",
        "-k",
        kernel,
        "-t",
        "sm_90a",
        *options.split(),
        "--emit",
        "asm",
        "-o",
        ptx,
    )
    command = ["ptxas", "-v", "-arch=sm_90a", ptx, "-o", tmp_path / "kernel.cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "C75" not in report
    assert " 0 bytes spill stores" in report, report


@pytest.mark.parametrize(
    ("kernel", "instruction"), [("row_major", "x4.trans"), ("eight_bit_integers", "x4.shared")]
)
def test_fragments_come_by_ldmatrix(kernel, instruction):
    ptx = tilecc(MECHANISMS, "-k", kernel, "-t", "sm_80", "--emit", "asm").stdout
    assert f"ldmatrix.sync.aligned.m8n8.{instruction}" in ptx
    assert "ld.shared" not in ptx


def test_a_product_does_not_size_a_large_tile_beside_it():
    """At the product's least sizes a thread would hold 4,096 elements, and ptxas would not finish."""
    options = ["-k", "product_beside_a_large_tile", "-t", "sm_90a", "--emit", "asm"]
    assert tilecc(TESTS / "values/more_than_fits.tile", *options).stdout.count("\n") < 10_000


HINTED = """
def f(x: f32[128, 64], w: f32[64, 256]) -> f32[128, 256]:
    y = empty((128, 256))
    for _ in grid(1):
        y[...] = (x[...] * 2).to(f16) @ (w[...] * 2).to(f16)
    return y
"""


def test_an_occupancy_leaves_a_product_its_registers(write_tile):
    ptx = tilecc(write_tile(HINTED), "-t", "sm_90a", "--set", "occupancy=4", "--emit", "asm").stdout
    assert "m64n256k16" in ptx
    assert ".minnctapersm 1" in ptx


def test_too_few_warps_for_a_tile_are_raised(write_tile):
    schedule = tilecc(write_tile(HINTED), "-t", "sm_90a", "--set", "warps=1", "--emit", "schedule").stdout
    assert "# 128 threads" in schedule


def test_a_named_target_runs_on_a_card_with_fewer_multiprocessors(write_tile):
    source = write_tile(
        "@check(M=1024, K=64, N=512)\ndef f(a: bf16[M, K], b: bf16[K, N]) -> f32[M, N]:\n    return a @ b\n"
    )
    smaller = os.environ | {"TILE_SIM_MULTIPROCESSORS": "114"}
    assert (
        "1 passed"
        in tilecc("test", source, "-t", "sm_90a", "--simulate", "--variants", "1", env=smaller).stdout
    )


@pytest.mark.parametrize("formula", ["a @ b", "a @ b.T", "a.T @ b", "a.T @ b.T"])
def test_scalar_products_load_whole_vectors_of_either_factor(formula, write_tile):
    source = write_tile(f"def f(a: f32[N, N], b: f32[N, N]) -> f32[N, N]:\n    return {formula}\n")
    assembly = tilecc(source, "-t", "sm_90a", "-DN=4096", "--emit", "asm").stdout
    assert set(re.findall(r"ld\.shared\.(\w+)", assembly)) == {"v4"}


def test_short_rows_and_segments_get_small_tiles(write_tile):
    source = write_tile(
        "def rows(x: f32[M, D], ids: i32[M]) -> f32[M, D]:\n"
        "    y = empty((M, D), f32)\n"
        "    for m, d in grid(M, tiles(D)):\n"
        "        y[m, d] = x[ids[m], d]\n"
        "    return y\n"
        "def segments(x: f32[D], starts: i32[M + 1]) -> f32[M]:\n"
        "    y = zeros((M,), f32)\n"
        "    for m in grid(M):\n"
        "        for k in tiles(starts[m], starts[m + 1]):\n"
        "            y[m] += sum(x[k])\n"
        "    return y\n"
    )
    for kernel, length in (("rows", 64), ("segments", 500000)):
        text = tilecc("explain", source, "-k", kernel, "-t", "sm_90a", "-DM=50000", f"-DD={length}").stdout
        assert "in tiles of 64" in text
