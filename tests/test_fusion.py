"""What fuses, as `tilecc explain` and `--emit tile` report it. test_passes.py checks that it is right."""

import numpy as np
import pytest
from harness import ROOT, errors_of, run_kernel, tilecc, tilecc_json

TOUR = ROOT / "examples/tour"
GPU = ["-t", "sm_90a"]
BOTH = pytest.mark.parametrize("machine", [GPU, ["-t", "avx512", "--set", "cores=2"]], ids=["gpu", "cpu"])


def explain(path, *options, **defines):
    bound = [word for name, value in defines.items() for word in ("-D", f"{name}={value}")]
    (kernel,) = tilecc_json("explain", path, *options, *bound)["kernels"]
    return kernel


def moved(counts):
    return counts["bytes_read"] + counts["bytes_written"]


@BOTH
def test_softmax_moves_2mn_fused_and_8mn_unfused(machine):
    sizes = {"M": 4096, "N": 1000, "T": "f32"}
    fused = explain(TOUR / "softmax.tile", "-k", "softmax", *machine, **sizes)
    unfused = explain(TOUR / "softmax.tile", "-k", "softmax", "--set", "fuse=0", *machine, **sizes)
    assert (fused["launches"], moved(fused), fused["workspace_bytes"]) == (1, 2 * 4096 * 1000 * 4, 0)
    assert (unfused["launches"], moved(unfused)) == (5, (8 * 4096 * 1000 + 4 * 4096) * 4)
    assert moved(fused["unfused"]) == moved(unfused)


@BOTH
def test_layer_norm_is_one_pass(machine):
    kernel = explain(TOUR / "layer_norm.tile", "-k", "layer_norm", *machine, M=4096, N=5000, T="bf16")
    assert (kernel["launches"], moved(kernel)) == (1, (2 * 4096 * 5000 + 2 * 5000) * 2)


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_rows_too_long_for_the_chip_are_read_twice(name):
    kernel = explain(TOUR / f"{name}.tile", "-k", name, *GPU, M=1024, N=2**21, T="f32")
    assert kernel["launches"] == 1
    assert kernel["bytes_read"] == pytest.approx(2 * kernel["bytes_written"], rel=0.01)


@BOTH
def test_attention_keeps_no_scores_and_skips_masked_blocks(machine):
    full, causal = (
        explain(TOUR / "attention.tile", "-k", "attention", *machine, causal=c) for c in (False, True)
    )
    by_hand = explain(TOUR / "attention.tile", "-k", "flash_attention", *machine, causal=True)
    assert (
        (full["launches"], full["workspace_bytes"])
        == (causal["launches"], causal["workspace_bytes"])
        == (1, 0)
    )
    assert full["matrix_flops"] == 4 * 4 * 16 * 4096 * 4096 * 128
    assert causal["matrix_flops"] == by_hand["matrix_flops"] < 0.6 * full["matrix_flops"]


def test_dropout_in_f16_keeps_no_scores_and_skips_masked_blocks():
    kernel = explain(ROOT / "tests/values/careful_softmax.tile", "-k", "causal_dropout", *GPU, M=32768)
    assert kernel["workspace_bytes"] == 0
    assert kernel["matrix_flops"] < 0.6 * 4 * 32768 * 32768 * 64


def test_strict_attention_takes_its_scores_through_memory():
    kernel = explain(TOUR / "attention.tile", "-k", "attention", *GPU, "--set", "strict=1")
    assert kernel["workspace_bytes"] >= 4 * 16 * 4096 * 4096 * 4


# Every other chain is one launch.
SEVERAL_LAUNCHES = {
    "norm_linear": 2,
    "nearest_centre": 2,
    "batch_norm_relu": 3,
    "cross_entropy": 2,
    "huber_loss": 2,
    "decode_attention": 2,
}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples/fusion").glob("*.tile")), ids=lambda path: path.stem
)
def test_launches_of_the_model_chains(path):
    launches = {
        kernel["name"]: kernel["launches"] for kernel in tilecc_json("explain", path, *GPU)["kernels"]
    }
    assert launches == {name: SEVERAL_LAUNCHES.get(name, 1) for name in launches}


@pytest.mark.parametrize(
    ("result", "formula", "sizes", "passes_over_x"),
    [
        ("f32[()]", "sum(x)", {"M": 3, "N": 2**24}, 1),
        ("f32[N]", "var(x, axis=0)", {"M": 2**18, "N": 96}, 1),
        ("f32[M, N]", "cumsum(x, axis=1)", {"M": 1, "N": 2**26}, 1),
        ("f32[M, N]", "exp(x - max(x)) / sum(exp(x - max(x)))", {"M": 2, "N": 2**24}, 2),
        ("f32[M, M]", "x @ x.T", {"M": 64, "N": 2**18}, 2),
        ("f32[()]", "mean((x @ x.T - 1) ** 2)", {"M": 4096, "N": 512}, 2),
    ],
)
def test_few_long_rows_still_fill_the_machine(write_tile, result, formula, sizes, passes_over_x):
    kernel = explain(write_tile(f"def f(x: f32[M, N]) -> {result}:\n    return {formula}\n"), *GPU, **sizes)
    busiest = max(kernel["grids"], key=lambda grid: grid["bytes_read"])
    assert busiest["blocks"] >= 64
    assert kernel["bytes_read"] == pytest.approx(passes_over_x * 4 * sizes["M"] * sizes["N"], rel=0.05)


def test_a_remark_says_where_and_why_fusion_stopped(write_tile):
    path = write_tile(
        "def f(x: bf16[M, D], up: bf16[D, H], down: bf16[H, D]) -> bf16[M, D]:\n"
        "    hidden = maximum(x @ up, 0).to(bf16)\n"
        "    return hidden @ down\n"
    )
    kernel = explain(path, *GPU, M=4096, D=1024, H=4096)
    (remark,) = kernel["remarks"]
    assert (kernel["launches"], kernel["workspace_bytes"], remark["line"]) == (2, 4096 * 4096 * 2, 2)
    assert "`hidden`" in remark["message"]
    text = tilecc("explain", path, *GPU, "-D", "M=4096", "-D", "D=1024", "-D", "H=4096").stdout
    assert ":2: not fused: `hidden`" in text
    assert "hidden = maximum(x @ up, 0)" in text


@BOTH
def test_a_short_fold_leaves_a_factor_only_if_it_shrinks_a_tensor(machine, write_tile):
    path = write_tile(
        "def pooled(x: f16[M, 8, K], w: f16[K, N]) -> f16[M, N]:\n"
        "    return mean(x, axis=1).to(f16) @ w\n"
        "def smoothed(x: f32[M, 8], y: f32[K, 8], v: f32[K, 64]) -> f32[M, 64]:\n"
        "    return exp(-sum((x[:, None] - y[None]) ** 2, axis=2)) @ v\n"
    )
    pooled = explain(path, "-k", "pooled", *machine, M=4096, K=1024, N=4096)
    smoothed = explain(path, "-k", "smoothed", *machine, M=65536, K=4096)
    assert (pooled["launches"], pooled["workspace_bytes"]) == (2, 4096 * 1024 * 2)
    assert (smoothed["launches"], smoothed["workspace_bytes"]) == (1, 0)


@BOTH
def test_a_short_loop_of_elementwise_work_is_one_launch(machine):
    path = ROOT / "tests/values/outer_loops.tile"
    kernel = explain(path, "-k", "taps_of_a_filter", *machine, H=500, W=500, R=3, S=3, T="f32")
    assert (kernel["launches"], kernel["workspace_bytes"]) == (1, 0)


@pytest.mark.parametrize("rows", [1, 64])
def test_a_result_that_either_branch_builds_is_not_copied(rows):
    path = ROOT / "examples/quantization/gptq_linear.tile"
    kernel = explain(path, "-k", "gptq_linear", "-t", "avx2", M=rows, W=64, P=8, G=4, T="f16", g_idx=None)
    assert (kernel["launches"], kernel["workspace_bytes"]) == (1, 0)


def test_a_long_einsum_is_multiplied_in_pairs(write_tile):
    path = write_tile(
        "def f(a: f32[N, N], b: f32[N, N], c: f32[N, N], v: f32[N]) -> f32[N]:\n"
        '    return einsum("ij,jk,kl,l->i", a, b, c, v)\n'
    )
    assert explain(path, N=2000)["flops"] == pytest.approx(3 * 2 * 2000**2, rel=0.01)


def test_a_product_that_two_spread_reductions_need_is_made_once(write_tile):
    path = write_tile(
        "def f(x: f32[M, K], w: f32[K, N]) -> i32[()]:\n    y = x @ w\n    return sum(y == max(y))\n"
    )
    assert explain(path, "--set", "cores=8", M=300, K=700, N=700)["matrix_flops"] == 2 * 300 * 700 * 700


def blocks_of(kernel):
    return [grid["blocks"] for grid in kernel["grids"]]


def test_costly_terms_are_spread_though_a_cheap_sum_is_beside_them(write_tile):
    path = write_tile(
        "def f(x: f32[M, N], t: f32[M]) -> f32[()]:\n    return sum(t * t) + sum(log(sum(exp(x), axis=1)))\n"
    )
    first, _ = blocks_of(explain(path, *GPU, M=4096, N=16384))
    assert first >= 1024


@pytest.mark.parametrize(
    ("K", "dtype", "launches"), [(4096, "bf16", 1), (100000, "bf16", 2), (4096, "f32", 2)]
)
def test_a_very_deep_product_takes_large_tiles_in_parts(K, dtype, launches):
    kernel = explain(TOUR / "matmul.tile", "-k", "matmul_formula", *GPU, M=768, N=768, K=K, T=dtype)
    assert kernel["launches"] == launches


@BOTH
def test_a_grouped_convolution_reads_a_copy_with_its_channels_last(machine):
    sizes = {"B": 8, "G": 16, "C": 8, "O": 8, "H": 28, "W": 28, "T": "bf16"}
    kernel = explain(ROOT / "tests/values/product_forms.tile", "-k", "grouped_convolution", *machine, **sizes)
    assert any("channels last" in remark["message"] for remark in kernel["remarks"])


def test_the_workspace_is_reused(write_tile):
    layers = "".join("    y = tanh(y @ w)\n" for _ in range(6))
    path = write_tile(
        f"def f(x: f32[M, N], w: f32[N, N]) -> f32[M, N]:\n    y = x[:]\n{layers}    return y\n"
    )
    kernel = explain(path, *GPU, M=4096, N=2048)
    assert (kernel["launches"], kernel["workspace_bytes"]) == (6, 2 * 4096 * 2048 * 4)


def test_explain_asks_for_sizes(write_tile):
    document = tilecc_json("explain", write_tile("def f(x: f32[N]) -> f32[N]:\n    return x + 1\n"), status=1)
    assert "-D N=" in errors_of(document)[0]["fix"]


@BOTH
def test_emitted_source_is_right_at_other_sizes(write_tile, machine):
    source = tilecc(
        TOUR / "attention.tile",
        "-k",
        "attention",
        *machine,
        "-D",
        "T=f32",
        "-D",
        "causal=True",
        "--emit",
        "tile",
    ).stdout
    assert source.count("grid(") == 1
    assert "scores = " in source
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((1, heads, n, 24), np.float32) for heads, n in ((2, 5), (1, 9), (1, 9)))
    (out,) = run_kernel(write_tile(source), {"q": q, "k": k, "v": v})
    weights = np.exp(q @ k.swapaxes(2, 3) / 24**0.5) * np.tri(5, 9, 4)
    np.testing.assert_allclose(out, weights / weights.sum(-1, keepdims=True) @ v, atol=1e-5)


@BOTH
def test_a_group_of_a_row_is_no_sliding_window(write_tile, machine):
    path = write_tile(
        "def f(x: f32[M, 64 * G]) -> f32[M, G]:\n    return max(x.reshape((M, G, 64)), axis=2)\n"
    )
    (grid,) = explain(path, *machine, M=4096, G=32)["grids"]
    assert not grid["loops"]
