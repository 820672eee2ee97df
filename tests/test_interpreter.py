"""The interpreter is every other test's oracle. Here NumPy is its oracle."""

import math

import numpy as np
import pytest
from harness import run_kernel

RANDOM = np.random.default_rng(1)
SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 3.5, 1e-40, 1e30, -1e30, np.inf, -np.inf, np.nan]
ARRAYS = {
    "x": RANDOM.standard_normal((5, 7, 9)).astype(np.float32),
    "w": RANDOM.standard_normal((9, 4)).astype(np.float32),
    "d": RANDOM.standard_normal((7, 9)),
    "ties": RANDOM.integers(-2, 3, (7, 9)).astype(np.float32),
    "s": np.float32(SPECIAL)[:, None],
    "t": np.float32(SPECIAL),
    "i": np.int32([0, 1, -1, 7, -7, 100, -100, 2**31 - 1, -(2**31)])[:, None],
    "j": np.int32([0, 1, -1, 2, 3, -3, 31, 2**31 - 1, -(2**31)]),
    "u": np.uint64([0, 1, 5, 2**32, 2**63, 2**64 - 1]),
    "b": RANDOM.integers(-128, 128, (9, 8)).astype(np.int8),
    "rows": np.int64([[4, 0], [2, 2], [1, 3]]),
}
TYPE_NAMES = {"bool": "bool", "int8": "i8", "uint8": "u8", "int32": "i32", "int64": "i64", "uint32": "u32"}
TYPE_NAMES |= {"uint64": "u64", "float16": "f16", "float32": "f32", "float64": "f64"}

# These read the same in Tile and in NumPy.
SHARED = """
s + t; s - t; s * t; s / t; s // t; s % t; s ** t; -s; abs(s); sign(s); minimum(s, t); maximum(s, t); s < t
s <= t; s == t; s != t; s >= t; floor(s); ceil(s); round(s); trunc(s); sqrt(s); exp(s); exp2(s); expm1(s)
log(s); log2(s); log1p(s); sin(s); cos(s); tanh(s); atan2(s, t); isnan(s); isinf(s); clip(s, -1, 2)
where(s > t, s, t); exp(x); tanh(x); exp(d); sin(d); d / 3; x + d; x * 2.5; i + j; i - j; i * j; i // j
i % j; i & j; i | j; i ^ j; ~i; -i; abs(i); sign(i); i ** 3; i << 5; i >> 5; i < j; minimum(i, j); u + u
u * u; u // 3; u % 7; u >> 1; u > 5; maximum(u, 5); ~b; b & b; (x > 0) ^ (x < 1); sum(x); sum(x, axis=1)
sum(x, axis=(0, 2), keepdims=True); prod(x, axis=0); mean(x, axis=-1); var(x, axis=1); max(x, axis=0)
min(x, axis=(1, 2)); max(s + t, axis=1); min(s * t, axis=0); max(u); argmax(x); argmax(ties, axis=1)
argmin(ties, axis=0); argmax(s + t, axis=1); any(ties > 1, axis=0); all(ties < 2, axis=1)
sum(x[:, 0:0], axis=1); cumsum(x, axis=1); cumprod(x, axis=2); cumsum(u); sort(x, axis=1); sort(t)
sort(u * 3); x @ w; d @ d.T; w.T @ w; x[0, 0] @ w; x @ w[:, 0]; x[0, 0] @ x[1, 1]; x @ x.mT
x[:, None] @ x.mT; i.T @ i; einsum("abc,cd->dba", x, w); einsum("abc,abc->b", x, x)
einsum("ab,cd->adbc", w, w); x[:, :, 0:0] @ w[0:0]; reshape(x, (35, 9)); reshape(x.mT, (-1, 21))
flip(x, axis=1); broadcast_to(t, (2, 13)); w.T; stack([w, w * 2], axis=1); concat([w, w[0:2] + 1], axis=0)
x[1]; x[:, 2:5]; x[..., 1:9:3]; x[None, :, None, 3]; x[rows]; x[:, rows]; arange(3, 20, 4)
sort(ties, axis=None); einsum("ab,cb,ad,c->d", i, i, i, j); einsum("a,ab,c,->cb", j, i, j, j[2])
"""

# Tile, and then NumPy.
DIFFERENT = {
    "rsqrt(s)": "1 / sqrt(s)",
    "sigmoid(x * 20)": "(1 / (1 + exp(-float64(x * 20)))).astype(float32)",
    "erf(x)": "vectorize(math.erf)(x).astype(float32)",
    "fma(x, x, x)": "(float64(x) * x + x).astype(float32)",
    "cdiv(i, j)": "(-(-int64(i) // j)).astype(int32)",
    "i / j": "float32(i) / float32(j)",
    "i << j": "where((j >= 0) & (j < 32), i << j, 0)",
    "b * b": "int32(b) * b",
    "b @ b.T": "int32(b) @ b.T",
    "sum(b, axis=0)": "sum(b, axis=0, dtype=int32)",
    "sum(i)": "sum(i, dtype=int32)",
    "(x * 1e4).to(f16)": "float16(x * 1e4)",
    "i.to(u8)": "i.astype(uint8)",
    "u.to(f32)": "float32(u)",
    "s.to(i8)": "clip(nan_to_num(s), -128, 127).astype(int8)",
    "s.to(bool)": "s != 0",
    "bitcast(x, u32)": "x.view(uint32)",
    "bitcast(x * 1, u8)": "x.view(uint8)",
    "bitcast(b, i32)": "b.view(int32)",
    "bitcast(b, i4).to(i8)": "stack([b << 4 >> 4, b >> 4], axis=-1).reshape(9, 16)",
    "cumsum(x, axis=1, reverse=True)": "flip(cumsum(flip(x, 1), axis=1), 1)",
    "argsort(ties, axis=0)": "argsort(ties, axis=0, stable=True)",
    "argsort(ties, axis=1, descending=True)": "argsort(-ties, axis=1, stable=True)",
    "argsort(ties, axis=None)": "argsort(ties, axis=None, stable=True)",
    'einsum("ab,ac,dc->db", b, b, b)': 'einsum("ab,ac,dc->db", *[int32(b)] * 3)',
    "topk(ties, 3)[1]": "argsort(-ties, stable=True)[:, :3]",
    "scan(lambda p, q: maximum(p, q), x, axis=1)": "maximum.accumulate(x, axis=1)",
    "reduce(lambda p, q: p ^ q, i * j, 0, axis=0)": "bitwise_xor.reduce(i * j, axis=0)",
    "permute(x, (2, 0, 1))": "transpose(x, (2, 0, 1))",
    "x[rows, 1, arange(4) * 2]": "x[rows][:, :, 1, 0:8:2]",
    "x.at[rows, rows + 1]": "x[rows, rows + 1]",
    "w[arange(12) - 2, 0:5]": "pad(w, ((2, 1), (0, 1)))",
    "load(w[0:11], fill=-inf)": "pad(w, ((0, 2), (0, 0)), constant_values=-inf)",
}
CASES = {text.strip(): text.strip() for text in SHARED.strip().replace("\n", ";").split(";")} | DIFFERENT


def annotation(array):
    return f"{TYPE_NAMES[array.dtype.name]}[{', '.join(map(str, array.shape)) or '()'}]"


@pytest.mark.parametrize("text", CASES)
def test_against_numpy(write_tile, text):
    with np.errstate(all="ignore"):
        expected = np.asarray(eval(CASES[text], vars(np) | {"math": math}, ARRAYS))
    used = {name: ARRAYS[name] for name in compile(text, "", "eval").co_names if name in ARRAYS}
    parameters = ", ".join(f"{name}: {annotation(array)}" for name, array in used.items())
    source = f"""
def kernel({parameters}) -> {annotation(expected)}:
    result = {text}
    assert result.dtype == {TYPE_NAMES[expected.dtype.name]}
    return result
"""
    (actual,) = run_kernel(write_tile(source), used, "-t", "interp")
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    error = 8 * np.finfo(expected.dtype).eps
    adds_terms = any(word in text for word in ("sum", "mean", "var", "@"))
    np.testing.assert_allclose(actual, expected, rtol=error, atol=4 * error * adds_terms + 1e-44, strict=True)


def test_sums_accumulate_in_f64(write_tile):
    x = np.float32([2**24, *[1] * 1000])
    source = (
        "def kernel(x: f32[N]) -> (f32[()], f32[()], f32[N]):\n    return sum(x), x @ ones((N,)), cumsum(x)\n"
    )
    total, product, running = run_kernel(write_tile(source), {"x": x}, "-t", "interp")
    assert total == product == running[-1] == 2**24 + 1000


def test_atomics_against_numpy(write_tile):
    places, values = RANDOM.integers(-2, 12, 500), RANDOM.integers(-99, 99, 500).astype(np.int32)
    steps = {"add": np.add, "min": np.minimum, "max": np.maximum, "xor": np.bitwise_xor, "or": np.bitwise_or}
    source = "def kernel(at: i64[N], v: i32[N]) -> i32[5, 10]:\n"
    source += "    y = ones((5, 10), i32)\n    for n in grid(tiles(N)):\n"
    source += "".join(f"        atomic_{name}(y[{row}, at[n]], v[n])\n" for row, name in enumerate(steps))
    (actual,) = run_kernel(write_tile(source + "    return y\n"), {"at": places, "v": values}, "-t", "interp")
    expected, inside = np.ones((5, 10), np.int32), (places >= 0) & (places < 10)
    for row, step in zip(expected, steps.values(), strict=True):
        step.at(row, places[inside], values[inside])
    np.testing.assert_array_equal(actual, expected)
