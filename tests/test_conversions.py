"""Every conversion between the narrow floats and the wide ones, against ml_dtypes, on every target."""

import ml_dtypes
import numpy as np
import pytest
from harness import run_kernel

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e8m0": ml_dtypes.float8_e8m0fnu,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_code(name):
    bits = ml_dtypes.finfo(TYPES[name]).bits
    return np.arange(2**bits, dtype=np.uint16 if bits == 16 else np.uint8)


def every_value(name):
    return every_code(name).view(TYPES[name]).astype(np.float32)


def rounded(x, name):
    """What `.to(name)` gives for f32 values. ml_dtypes does not saturate, and rounds f8e8m0 to nearest."""
    if name == "f8e8m0":
        fraction, exponent = np.frexp(np.clip(x.astype(np.float64), 2.0**-127, 2.0**127))
        return np.where(np.isnan(x), np.nan, 2.0 ** (exponent - (fraction == 0.5))).astype(np.float32)
    largest = np.float32(ml_dtypes.finfo(TYPES[name]).max)
    if name.startswith(("f8", "f4")):
        x = np.where(np.isinf(x) & (name == "f8e5m2"), x, np.clip(x, -largest, largest))
    if name == "f4e2m1":
        x = np.where(np.isnan(x), largest, x)
    return x.astype(TYPES[name]).astype(np.float32)


def assert_same(actual, expected, source, name):
    if name == "bf16":  # this conversion may flush subnormals
        expected = np.where((np.abs(source) < 2.0**-126) & (actual == 0), actual, expected)
    wrong = (actual.view(np.uint32) != expected.view(np.uint32)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not wrong.any(), (
        f"to {name}: {source[wrong][:4]} gave {actual[wrong][:4]}, not {expected[wrong][:4]}"
    )


def convert_to_each(write_tile, on_target, source, element, array):
    """`element` reads the array's element n as the type to convert from."""
    names = [f"y{i}" for i in range(len(TYPES) + 1)]
    lines = [f"def kernel(x: {source}[N]) -> ({', '.join(['f32[N]'] * len(names))}):"]
    lines += [f"    {y} = empty((N,), f32)" for y in names]
    lines += ["    for n in grid(tiles(N, size=512)):"]
    lines += [
        f"        {y}[n] = {element}.to({name})" for y, name in zip(names, ["f32", *TYPES], strict=True)
    ]
    lines += [f"    return {', '.join(names)}\n"]
    wide, *narrow = run_kernel(write_tile("\n".join(lines)), {"x": array}, *on_target)
    return wide, dict(zip(TYPES, narrow, strict=True))


@pytest.mark.parametrize("name", TYPES)
def test_every_code_to_every_type(write_tile, on_target, name):
    codes, values = every_code(name), every_value(name)
    element = "bitcast(x, f4e2m1)[2 * n]" if name == "f4e2m1" else f"bitcast(x[n], {name})"
    wide, narrow = convert_to_each(write_tile, on_target, f"u{8 * codes.itemsize}", element, codes)
    assert_same(wide, values, values, "f32")
    for other, actual in narrow.items():
        assert_same(actual, rounded(values, other), values, other)


def boundaries():
    """Each value at which some type's rounding changes: a tie, or for f8e8m0 a value of its own."""
    points = [every_value("f8e8m0")]
    for name in TYPES:
        values = np.unique(every_value(name).astype(np.float64))
        values = values[np.isfinite(values)]
        past_the_end = 1.5 * values[-1] - 0.5 * values[-2]
        points.append(
            np.append((values[1:] + values[:-1]) / 2, [past_the_end, -past_the_end]).astype(np.float32)
        )
    points = np.concatenate(points)
    return np.unique(points[np.isfinite(points)])


@pytest.mark.parametrize("source", ["f32", "f64"])
def test_both_sides_of_every_tie(write_tile, on_target, source):
    """An f64 beside a tie rounds as the f32 on that side does, which shows that it is rounded only once."""

    def around(x):
        special = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 3e38, -3e38], x.dtype)
        return np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf), special])

    ties = boundaries()
    array = around(ties.astype(np.float64) if source == "f64" else ties)
    _, narrow = convert_to_each(write_tile, on_target, source, "x[n]", array)
    for name, actual in narrow.items():
        assert_same(actual, rounded(around(ties), name), array, name)
