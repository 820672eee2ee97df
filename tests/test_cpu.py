"""What the x86 back end makes of common kernels, and its code for newer CPUs on models."""

import re

import numpy as np
import pytest
from harness import NEWER_CPUS, ROOT, relative_name, tile_files, tilecc

import tilecc as tile

TOUR = ROOT / "examples/tour"
SIZES = ["-D", "M=1024", "-D", "N=1024", "-D", "K=1024"]
FIRST_LAYER = [f"-D{size}" for size in ("B=1", "H=224", "W=224", "C=3", "F=64", "R=7", "S=7")]


def emit(kind, file, entry, chip, *bindings):
    return tilecc(TOUR / f"{file}.tile", "-k", entry, "-t", chip, *bindings, "--emit", kind).stdout


def innermost_loops(assembly):
    loops = re.finditer(r"^(\.LBB\w+):[^\n]*\n((?:(?!\.LBB)[^\n]*\n)*?\tj\w+\t\1\n)", assembly, re.M)
    return [[line.split()[0] for line in loop[2].splitlines() if re.match(r"\t\w", line)] for loop in loops]


@pytest.mark.parametrize(
    ("chip", "dtype", "multiply", "count", "loads"),
    [
        ("avx512", "f32", "vfmadd231ps", 24, 10),
        ("avx2", "f32", "vfmadd231ps", 48, 32),
    ],
)
def test_the_loop_of_a_product_is_little_but_multiplies(chip, dtype, multiply, count, loads):
    loops = innermost_loops(emit("asm", "matmul", "matmul", chip, *SIZES, "-D", f"T={dtype}"))
    (loop,) = [each for each in loops if each.count(multiply) == count]
    assert len(loop) <= count + loads + 8


def test_interleaved_stores_to_a_flattened_tensor_share_a_loop():
    path = ROOT / "examples/activation/dropout.tile"
    assert "one loop of 4 stores" in tilecc(path, "-k", "dropout", "-t", "avx2", "--emit", "schedule").stdout


def test_four_tile_loads_feed_four_tile_multiplies():
    assembly = emit("asm", "matmul", "matmul", "amx", *SIZES, "-D", "T=bf16")
    counts = [assembly.count(f"\t{name}\t") for name in ("tileloadd", "tileloaddt1", "tdpbf16ps")]
    assert counts == [2, 2, 4]


def test_an_accumulator_is_updated_in_place_and_only_the_right_side_is_packed():
    schedule = emit("schedule", "conv2d", "conv2d", "avx512", "-D", "T=f32")
    places = [line for line in schedule.splitlines() if line.startswith("; buffer") and "axis 1" in line]
    assert len([line for line in places if "in place of" not in line]) == 2
    assert len([line for line in places if "in panels" in line]) == 1


@pytest.mark.parametrize(
    ("file", "entry", "sizes"),
    [("conv2d", "conv2d", []), ("conv2d", "conv2d_formula", FIRST_LAYER), ("matmul", "matmul_blocks", SIZES)],
)
def test_shallow_rounds_are_multiplied_together(file, entry, sizes):
    assert "several rounds at a time" in emit("schedule", file, entry, "avx512", *sizes, "-D", "T=f32")


@pytest.mark.parametrize("entry", ["conv2d", "conv2d_formula"])
def test_a_convolution_finds_its_rows_once_and_stores_from_registers(entry):
    schedule = emit("schedule", "conv2d", entry, "avx2", *FIRST_LAYER, "-D", "T=f32")
    assert "load x[" not in schedule
    assert "from registers" in schedule


@pytest.mark.parametrize(("M", "N"), [(12, 4096), (4096, 12)])
def test_a_large_side_beside_a_thin_one_is_not_packed(M, N, write_tile):
    path = write_tile("def f(a: f32[K, M], b: f32[K, N]) -> f32[M, N]:\n    return a.T @ b\n")
    schedule = tilecc(path, "-t", "avx2", f"-DM={M}", f"-DN={N}", "-DK=1024", "--emit", "schedule").stdout
    assert "in passes" in schedule
    assert "in panels" not in schedule


def test_the_tail_of_a_row_takes_no_masked_store_on_avx2():
    assembly = emit("asm", "softmax", "softmax", "avx2", "-DM=1000", "-DN=13", "-DT=f32")
    assert re.search(r"vmaskmovps\t.*\), %ymm\d+, %ymm", assembly)
    assert not re.search(r"maskmov\w+\t%ymm", assembly)


def test_a_long_sum_is_accurate_enough_to_centre_a_variance(write_tile):
    source = write_tile(
        "@check(N=200000, T=[f32, u16], x=65000 + arange(N) * 7 % 10, tol=1e-3)\n"
        "def f(x: T[N]) -> f32[()]:\n    return var(x)\n"
    )
    assert "2 passed" in tilecc("test", source, "--variants", "1").stdout


@pytest.mark.parametrize("setting", ["cores=1", "cores=64", "strict=1", "fuse=0"])
def test_a_mean_that_dwarfs_the_spread_does_not_drift_into_a_variance(write_tile, setting):
    check = "@check(M=[3000, 100000], N=40, x=1e6 + randn((M, N)), tol=0.02)\n"
    source = write_tile(
        f"{check}def columns(x: f32[M, N]) -> f32[N]:\n    return var(x, axis=0)\n"
        f"{check}def whole(x: f32[M, N]) -> f32[()]:\n    return var(x)\n"
    )
    assert "4 passed" in tilecc("test", source, "--variants", "1", "--set", setting).stdout


@pytest.mark.parametrize(
    ("shape", "order", "axes"),
    [
        ((4, 8000), (0, 1), (1,)),
        ((512, 9), (0, 1), (0,)),
        ((3, 512, 256), (1, 2, 0), (0, 1, 2)),
        ((200000, 9), (1, 0), (1,)),
        ((512, 8, 7, 7), (0, 1, 2, 3), (0, 2, 3)),
        ((16, 56, 56, 32), (0, 3, 1, 2), (0, 2, 3)),
    ],
)
def test_sums_are_accurate_in_any_layout(shape, order, axes):
    """A round mean would hide the drift, since then the terms' low bits favour neither direction."""
    x = (np.random.default_rng(0).normal(size=shape) + 987654.3).astype(np.float32).transpose(order)
    dimensions = ", ".join("ABCD"[: x.ndim])
    module = tile.compile(
        f"def spread(x: f32[{dimensions}]):\n    return var(x, axis={axes})\n"
        f"def centre(x: f32[{dimensions}]):\n    return mean(x, axis={axes})\n"
    )
    np.testing.assert_allclose(module.spread(x), x.var(axes, np.float64), rtol=0.1)
    np.testing.assert_allclose(module.centre(x), x.mean(axes, np.float64), rtol=2e-5)


def test_softmax_computes_each_exponential_once():
    schedule = emit("schedule", "softmax", "softmax_tiled", "avx512", "-D", "T=f32")
    assert len(re.findall(r"; buffer .* filled by its first reader", schedule)) == 1


@pytest.mark.parametrize("entry", ["conv2d", "conv2d_formula"])
def test_a_depthwise_convolution_has_its_vectors_across_the_groups(entry):
    sizes = [
        f"-D{size}" for size in ("B=1", "H=56", "W=56", "C=1", "F=1", "R=3", "S=3", "groups=96", "T=f32")
    ]
    path = ROOT / "examples/convolution/conv2d.tile"
    assembly = tilecc(path, "-k", entry, "-t", "avx2", *sizes, "--emit", "asm").stdout
    assert "gather" not in assembly
    assert any(sum(name.startswith("vfmadd") for name in loop) >= 8 for loop in innermost_loops(assembly))


def test_a_sum_down_a_few_columns_stays_in_registers(write_tile):
    source = write_tile("def f(x: f32[M, N]) -> f32[N]:\n    return sum(x, axis=0)\n")
    assert "in registers" in tilecc(source, "-t", "avx2", "-DM=40000", "-DN=8", "--emit", "schedule").stdout


def test_a_row_of_one_element_gets_no_vectors(write_tile):
    source = write_tile("def f(x: f32[B, C, S]) -> f32[C]:\n    return sum(x, axis=(0, 2))\n")
    schedule = tilecc(source, "-t", "avx2", "-DB=64", "-DC=2048", "-DS=1", "--emit", "schedule").stdout
    assert "reduce.sum.0 " in schedule


def test_four_bit_weights_never_reach_memory_for_one_token():
    schedule = emit("schedule", "mxfp4", "mxfp4_linear", "amx", "-D", "M=1")
    assert "inner products" in schedule
    sizes = sorted(map(int, re.findall(r"; buffer %\d+: (\d+) bytes", schedule)))
    assert sizes[-2] < 1024
    assert sizes[-1] < 9000, "the token, in the order of the lookup"


def test_a_weight_of_a_packed_word_takes_three_instructions():
    path = ROOT / "examples/quantization/gptq_linear.tile"
    sizes = [f"-D{each}" for each in ("M=1", "W=512", "P=512", "G=32", "T=bf16", "g_idx=None")]
    assembly = tilecc(path, "-k", "gptq_linear_by_groups", "-t", "avx2", *sizes, "--emit", "asm").stdout
    (loop,) = [each for each in innermost_loops(assembly) if each.count("vcvtdq2ps") == 32]
    assert len(loop) <= 32 * 3 + 32


def test_avx2_widens_and_packs_bf16_with_one_shuffle_each(write_tile):
    source = write_tile("def f(x: bf16[N]) -> bf16[N]:\n    return x * x\n")
    assembly = tilecc(source, "-t", "avx2", "-D", "N=4096", "--emit", "asm").stdout
    loop = min(innermost_loops(assembly), key=len)
    assert (loop.count("vpshufb"), loop.count("vpslld"), loop.count("vpsrld")) == (2, 0, 1)


@pytest.mark.parametrize(("chip", "lanes"), [("avx2", 8), ("avx512", 16)])
def test_a_gather_of_narrow_elements_has_no_loop_over_lanes(chip, lanes, write_tile):
    source = write_tile("def f(x: i16[N], at: i64[M]) -> i16[M]:\n    return x[at]\n")
    assembly = tilecc(source, "-t", chip, "-D", "N=1000", "-D", "M=4096", "--emit", "asm").stdout
    assert any(loop.count("vpinsrw") >= lanes - 2 for loop in innermost_loops(assembly))


@pytest.mark.parametrize("chip", ["avx2", "avx512"])
def test_an_object_calls_no_library(chip, write_tile):
    source = write_tile(
        "def f(x: f16[N], k: u64[N]) -> (bf16[N], f8e4m3[N]):\n"
        "    return sin(x) % erf(x) ** x, (k // (k + 3)).to(f64) + x.to(u64)\n"
    )
    assembly = tilecc(source, "-t", chip, "-D", "N=100", "--emit", "asm").stdout
    called = set(re.findall(r"\tcallq?\t([\w.@]+)", assembly))
    assert called
    assert all(f"\n{name}:" in assembly for name in called)


def has_flag(flag):
    with open("/proc/cpuinfo", encoding="utf-8") as info:
        return flag in info.read().split()


NARROW_PRODUCTS = """
@check(M=37, N=50, K=[64, 77], A=bf16, B=bf16, W=f32)
@check(M=37, N=50, K=77, A=[i8, u8], B=[i8, u8], W=i32)
def products(a: A[M, K], b: B[K, N], at: A[K, M], bt: B[N, K], bias: W[N]) -> W[M, N]:
    c = empty((M, N), W)
    for m, n in grid(tiles(M), tiles(N)):
        acc = zeros((m, n), W) + bias[n]
        for k in tiles(K):
            acc += a[m, k] @ b[k, n]
            acc += at[k, m].T @ bt[n, k].T
        c[m, n] = acc
    return c

@check(M=[16, 81], N=[13, 96], K=[0, 200])
def in_rounds(a: bf16[M, K], b: bf16[K, N], bias: f32[N]) -> bf16[M, N]:
    c = empty((M, N), bf16)
    for m, n in grid(tiles(M), tiles(N)):
        acc = zeros((m, n), f32)
        for k in tiles(K, size=64):
            acc += a[m, k] @ b[k, n]
        c[m, n] = maximum(acc + bias[n], 0)
    return c

@check(M=[9, 50], N=70, D=40)
def chained(q: bf16[M, D], k: bf16[N, D], v: bf16[N, D]) -> bf16[M, D]:
    o = empty((M, D), bf16)
    for m in grid(tiles(M)):
        acc = zeros((m, D), f32)
        for n in tiles(N, size=48):
            s = q[m] @ k[n].T
            acc += (s - max(s, axis=1, keepdims=True)).to(bf16) @ v[n]
        o[m] = acc
    return o
"""


@pytest.mark.parametrize("chip", NEWER_CPUS)
def test_narrow_products_natively_or_on_models(chip, write_tile):
    source = write_tile(NARROW_PRODUCTS)
    assert ("AMX tiles" in tilecc(source, "-t", chip, "--emit", "schedule").stdout) == (chip == "amx")
    assert "16 passed" in tilecc("test", source, "-t", chip, "--simulate", "--variants", "2").stdout


@pytest.mark.skipif(has_flag("avx512_bf16"), reason="`cpu` runs these natively")
@pytest.mark.parametrize("path", tile_files("tests/values", "examples/tour"), ids=relative_name)
def test_wide_code_on_models(path):
    tilecc("test", path, "-t", "avx512_bf16", "--simulate", "--cases", "1", "--variants", "1")


def test_a_register_of_false_lanes_loads_nothing(write_tile):
    source = write_tile(
        "@check(M=3, N=2, tol=0)\n"
        "def f(x: f32[M, N]) -> f32[M, N]:\n"
        "    y = zeros((M, N))\n"
        "    y[:, 2 : 2 + 16] = x[1 : 1 + M, N - arange(16)] + x[:, arange(16) % 16]\n"
        "    return y\n"
    )
    tilecc("test", source, "-t", "avx512_bf16", "--simulate", "--set", "cores=1", "--set", "size_seed=2")


@pytest.mark.skipif(has_flag("amx_tile"), reason="this CPU has AMX")
def test_code_for_a_missing_feature_is_refused(write_tile):
    assert "which this CPU lacks" in tilecc("test", write_tile(NARROW_PRODUCTS), "-t", "amx", status=1).stderr


@pytest.mark.parametrize(
    ("kernel", "size", "is_held"),
    [("sparse_rows", "N=96", True), ("sparse_rows", "N=4096", False), ("lanes_that_mix", "N=40", False)],
)
def test_a_loop_over_a_short_row_keeps_it_in_registers(kernel, size, is_held):
    path = ROOT / "tests/values/held_loops.tile"
    schedule = tilecc(path, "-k", kernel, "-D", size, "-t", "avx512", "--emit", "schedule").stdout
    assert ("in registers, 6 vectors" in schedule) == is_held


@pytest.mark.parametrize("chip", ["cpu", "avx2"])
def test_streaming_stores_of_rows_that_start_anywhere(chip, write_tile):
    source = write_tile(
        "@check(M=2100, N=[2047, 2048], tol=0)\n"
        "def f(x: f32[M, N], w: f32[N]) -> f32[M, N]:\n"
        "    n = arange(N)\n"
        "    return where(n < 1000, x[:, n - 1], w)\n"
    )
    assert "vmovntps" in tilecc(source, "-t", chip, "-D", "N=2047", "--emit", "asm").stdout
    assert "2 passed" in tilecc("test", source, "-t", chip, "--variants", "1").stdout


def test_a_product_stores_its_blocks_and_neighbouring_stores_share_a_loop():
    assert "block by block" in emit("schedule", "matmul", "matmul", "avx512", *SIZES, "-D", "T=f32")
    fft = tilecc(
        ROOT / "examples/transform/fft.tile", "-k", "fft", "-t", "avx512", "-D", "N=256", "--emit", "asm"
    )
    assert "gather" not in fft.stdout
    assert "scatter" not in fft.stdout


@pytest.mark.parametrize("chip", ["cpu", "avx2"])
def test_threads_lose_no_update_of_overlapping_vectors(chip, write_tile):
    source = write_tile(
        "@check(T=[f32, i64], tol=0)\n"
        "def f(y: inout[i32[150]], like: T[1]) -> (T[150], T[150]):\n"
        "    total, top = zeros((150,), T), zeros((150,), T)\n"
        "    for i in grid(6000):\n"
        "        n = i % 140 - 5 + arange(37)\n"
        "        atomic_add(total[n], 1, where=n != 9)\n"
        "        atomic_add(y[n], 3)\n"
        "        atomic_max(top[n], (n * i % 1000).to(T))\n"
        "    return total, top\n"
    )
    assert "tile_locks" in tilecc(source, "-t", chip, "--emit", "asm").stdout
    assert "2 passed" in tilecc("test", source, "-t", chip, "--variants", "1").stdout


def test_a_scan_streams_straight_into_rows_that_start_anywhere(write_tile):
    source = write_tile(
        "@check(M=2100, N=2047, x=randint(-9, 9, (M, N)).to(i32))\n"
        "def f(x: i32[M, N]) -> i32[M, N]:\n"
        "    return cumsum(x, axis=1)\n"
    )
    assert "; buffer" not in tilecc(source, "-D", "N=2047", "--emit", "schedule").stdout
    assert "vmovnt" in tilecc(source, "-D", "N=2047", "--emit", "asm").stdout
    assert "1 passed" in tilecc("test", source, "--variants", "1").stdout


@pytest.mark.parametrize("chip", ["avx512", "avx2"])
def test_weights_along_k_are_read_in_place_beside_some_rows(chip, write_tile):
    source = write_tile(
        "@check(M=[40, 130], N=530, K=1100, T=[f32, bf16])\n"
        "def f(x: T[M, K], w: T[N, K], bias: f32[N]) -> T[M, N]:\n"
        "    return x @ w.T + bias\n"
    )
    schedule = tilecc(source, "-t", chip, "--emit", "schedule").stdout
    (packed,) = re.findall(r"; buffer %\d+: (\d+) bytes.*in panels", schedule)
    assert int(packed) < 64 * 1100 * 4
    assert "4 passed" in tilecc("test", source, "-t", chip, "--simulate").stdout
