"""`tilecc test` fails wrong kernels, and says why. `tilecc check` finds errors under each binding."""

import os

import pytest
from harness import errors_of, tilecc, tilecc_json

MATMUL = """
def formula(a: T[M, K], b: T[K, N]) -> T[M, N]:
    return a @ b

@check(against=formula, M=40, N=24, K=256, T={dtype})
def kernel(a: T[M, K], b: T[K, N]) -> T[M, N]:
    c = empty((M, N), T)
    for m, n in grid(tiles(M), tiles(N)):
        acc = zeros((m, n), f32)
        for k in tiles({terms}):
            acc += a[m, k].to({operand}) @ b[k, n].to({operand})
        c[m, n] = acc
    return c
"""

COPY = """
def formula(x: T[N]) -> T[N]:
    return {expected}

@check(against=formula, N=50, T={dtype})
def kernel(x: T[N]) -> T[N]:
    y = empty((N,), T)
    for n in grid(tiles(N)):
        store(y[n], {value}, where=n != 37)
    return y
"""


def failure(path, *options):
    document = tilecc_json("test", path, *options, status=1)
    assert (document["ok"], document["passed"], document["failed"]) == (False, 0, 1)
    return document["results"][0]["message"]


def test_a_right_kernel_passes(write_tile, on_target):
    path = write_tile(MATMUL.format(dtype="[f32, bf16]", terms="K", operand="T"))
    results = tilecc_json("test", path, *on_target)["results"]
    assert [(each["name"], each["bindings"]["T"], each["passed"]) for each in results] == [
        ("kernel", "f32", True),
        ("kernel", "bf16", True),
    ]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_dropped_term_fails(write_tile, on_target, dtype):
    path = write_tile(MATMUL.format(dtype=dtype, terms="K - 1", operand="T"))
    assert "the result is wrong" in failure(path, *on_target)


def test_tf32_for_f32_fails(write_tile, on_target):
    path = write_tile(MATMUL.format(dtype="f32", terms="K", operand="tf32"))
    assert "tol 0.0001" in failure(path, *on_target)


@pytest.mark.parametrize(
    ("dtype", "expected", "value"),
    [
        ("f32", "x", "x[n]"),
        ("f32", "full((N,), nan, T)", "nan"),
        ("i32", "zeros((N,), T)", "0"),
        ("u8", "full((N,), 0xA5, T)", "0xA5"),
        ("bool", "ones((N,), T)", "True"),
    ],
)
def test_an_unwritten_element_fails(write_tile, on_target, dtype, expected, value):
    path = write_tile(COPY.format(dtype=dtype, expected=expected, value=value))
    assert "never written at [37]" in failure(path, *on_target)


def test_a_value_from_unwritten_memory_counts_as_unwritten(write_tile):
    source = """
@check(N=9)
def kernel(x: f32[N]) -> f32[N]:
    scratch = empty((N,), f32)
    scratch[0:8] = x[0:8]
    return x + scratch * 0
"""
    assert "never written at [8]" in failure(write_tile(source), "-t", "interp")


def test_a_kernel_that_assumes_its_tile_size_fails(write_tile, on_target):
    source = """
def formula(x: i32[N]) -> i32[N]:
    return x + arange(N) % 2

@check(against=formula, N=[300, 301, 302, 303])
def kernel(x: i32[N]) -> i32[N]:
    y = empty((N,), i32)
    for n in grid(tiles(N)):
        y[n] = x[n] + (n - n.start) % 2
    return y
"""
    assert "with other tile sizes" in tilecc("test", write_tile(source), *on_target, status=1).stderr


def test_an_inout_is_compared(write_tile, on_target):
    source = """
def formula(x: inout[i32[N]]):
    x[...] += 1

@check(against=formula, N=20)
def kernel(x: inout[i32[N]]):
    for n in grid(tiles(N - 1)):
        x[n] += 1
"""
    assert "`x` is wrong at 1 of 20 elements: [19]" in failure(write_tile(source), *on_target)


def test_the_shapes_of_results_are_compared(write_tile):
    source = """
def formula(x: f32[N]) -> f32[N + 1]:
    return x[0 : N + 1]

@check(against=formula, N=4)
def kernel(x: f32[N]) -> f32[N]:
    return x
"""
    assert "is f32[4], but f32[5] is expected" in failure(write_tile(source), "-t", "interp")


def test_several_targets(write_tile):
    path = write_tile(MATMUL.format(dtype="f32", terms="K", operand="T"))
    results = tilecc_json("test", path, "-t", "interp", "-t", "cpu")["results"]
    assert [each["target"] for each in results] == ["interp", "cpu"]


def test_testing_nothing_is_an_error(write_tile):
    path = write_tile("def kernel(x: f32[N]) -> f32[N]:\n    return x\n")
    assert "no @check" in tilecc("test", path, status=1).stderr
    assert "no entry point 'other'" in tilecc("test", path, "-k", "other", status=1).stderr


@pytest.mark.parametrize(
    ("expression", "warning"),
    [
        ("max(x[0:M, 0:8], axis=1)", "max"),
        ("min(x[0:M, 0:8] * 2, axis=1)", "min"),
        ("mean(x[0:M, 0:8], axis=1)", "mean"),
        ("max(load(x[0:M, 0:8], fill=0), axis=1)", None),
        ("max(where(arange(8) < N, x[0:M, 0:8], -inf), axis=1)", None),
        ("max(x[0 : M + 4, :], axis=1)[0:M]", None),
        ("sum(x[0:M, 0:8], axis=1) / N", None),
    ],
)
def test_warning_about_zeros_from_outside(write_tile, expression, warning):
    source = f"@check(M=3, N=5)\ndef kernel(x: f32[M, N]) -> f32[M]:\n    return {expression}\n"
    diagnostics = tilecc_json("test", write_tile(source), "-t", "interp")["diagnostics"]
    assert [(each["severity"], each["line"], each["message"].split()[1]) for each in diagnostics] == (
        [("warning", 3, warning)] if warning else []
    )


def test_an_assert_on_contents_fails(write_tile):
    source = """
@check(N=5, x=arange(N))
def kernel(x: i64[N]) -> i64[N]:
    for i in grid(N):
        assert x[i] < 4, "too large"
    return x
"""
    assert "too large" in failure(write_tile(source), "-t", "interp")


def test_check_reports_an_error_once_with_its_binding(write_tile):
    source = "@check(N=[1, 2], T=[i32, f32])\ndef kernel(x: T[N]) -> T[N]:\n    return x & x\n"
    document = tilecc_json("check", write_tile(source), status=1)
    assert [error["line"] for error in errors_of(document)] == [3]
    assert "T=f32" in document["diagnostics"][-1]["message"]


def test_check_guesses_open_types(write_tile):
    tilecc("check", write_tile("def kernel(x: T[N], k: const[int]) -> T[N]:\n    return x & k\n"))
    path = write_tile("def kernel(x: T[N]) -> T[N]:\n    return x + missing\n")
    assert "missing" in errors_of(tilecc_json("check", path, status=1))[0]["message"]


def test_a_few_of_the_cases(write_tile):
    path = write_tile("@check(N=[1, 2, 3, 4, 5, 6, 7, 8])\ndef kernel(x: f32[N]) -> f32[N]:\n    return x\n")
    chosen = [
        {each["bindings"]["N"] for each in tilecc_json("test", path, "-t", name, "--cases", 3)["results"]}
        for name in ("interp", "cpu")
    ]
    assert len(chosen[0]) == len(chosen[1]) == 3
    assert chosen[0] != chosen[1]


def test_with_the_cache_a_case_reuses_the_code_of_another(write_tile, tmp_path):
    path = write_tile("@check(N=[1001, 1003])\ndef f(x: f32[N]) -> f32[N]:\n    return x + 1\n")
    cache = tmp_path / "cache"
    environment = os.environ | {"TILE_CACHE_DIR": str(cache)}
    tilecc("test", path, env=environment)
    assert not cache.exists()
    assert "2 passed" in tilecc("test", path, "--set", "cache=1", "--variants", 1, env=environment).stdout
    assert len([each for each in cache.rglob("*") if each.is_file()]) == 1
