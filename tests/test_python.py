"""The Python package on NumPy arrays, and through it the launcher's checks, plans and variants."""

import array
import copy
import re
import threading

import numpy as np
import pytest
from harness import ROOT

import tilecc

SOURCE = '''
def scale(x: T[M, N], bias: T[N] | None = None, by: f32 = 2, negate: const[bool] = False) -> T[M, N]:
    """Scales each row."""
    y = x * by if bias is None else x * by + bias
    return -y if negate else y

def pair(x: f32[2 * H], to: const[dtype] = f32) -> (to[H], i64[()]):
    return x[:H] + x[H:], H

def add_into(total: inout[f32[N]], x: f32[N]):
    total[...] += x

def repeat(x: f32[N], times: int, step: u8 = 1) -> f32[N * times]:
    assert times < 100, "too many times"
    return x[arange(N * times) % N] + step

def pick(x: f32[N], mode: const[str] = "double", factor: const[float] = 2.0) -> f32[N]:
    return x * factor if mode == "double" else x + factor

def wide(x: u64[1], n: u64) -> u64[1]:
    return x + n

def product(a: T[M, K], b: T[K, N]) -> T[M, N]:
    return a @ b
'''


@pytest.fixture(scope="module", params=["cpu", "interp"])
def ops(request):
    return tilecc.compile(SOURCE, target=request.param)


def values(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def test_arguments_by_place_keyword_and_default(ops):
    x, bias = values(3, 5), values(5)
    np.testing.assert_array_equal(ops.scale(x), x * 2)
    np.testing.assert_array_equal(ops.scale(x, bias, 3), x * 3 + bias)
    np.testing.assert_array_equal(ops.scale(negate=True, x=x, by=np.float32(0.5)), -x / 2)
    np.testing.assert_array_equal(ops.scale(x, None, None, np.bool_(False)), x * 2)
    np.testing.assert_array_equal(ops.pick(bias), bias * 2)
    np.testing.assert_array_equal(ops.pick(bias, "add", 3), bias + 3)
    np.testing.assert_array_equal(ops.pick(bias, factor=3), bias * 3)
    assert ops.wide(np.ones(1, np.uint64), 2**63)[0] == 2**63 + 1


def test_results_are_new_or_given(ops):
    x = values(6)
    sums, half = ops.pair(x, np.float16)
    assert (sums.tolist(), sums.dtype, half.shape, half) == ([3, 5, 7], np.float16, (), 3)
    out = [np.zeros(3, np.float32), np.zeros((), np.int64)]
    assert ops.pair(x, out=out)[0] is out[0]
    assert out[0].tolist() == [3, 5, 7]
    assert ops.repeat(x, np.int32(2)).tolist() == [1, 2, 3, 4, 5, 6] * 2
    assert ops.repeat(x, -1).shape == (0,)


def test_inout(ops):
    total = np.ones(8, np.float32)
    assert ops.add_into(total[::2], total[1::2]) is None
    assert total.tolist() == [2, 1] * 4


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, ::-2],
        lambda x: x[1:, 1:],
        lambda x: x[:0],
        lambda x: np.broadcast_to(x[0], (4, 40)),
        lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
)
def test_any_strides_and_alignment(ops, view):
    x = view(values(9, 40))
    np.testing.assert_array_equal(ops.scale(x), x * 2)


def test_a_misaligned_result(ops):
    x, memory = values(4, 64), np.zeros(258, np.float32)
    ops.scale(x)
    ops.scale(x, out=memory[1:-1].reshape(4, 64))
    assert memory.tolist() == [0, *range(0, 512, 2), 0]


def test_narrow_floats(ops):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    y = ops.scale(values(2, 8, dtype=bfloat16).T)
    assert y.dtype == bfloat16
    np.testing.assert_array_equal(y.astype(np.float32), values(2, 8).T * 2)


def test_other_producers(ops):
    class Foreign:
        def __dlpack__(self, stream=None):
            return values(3).__dlpack__(stream=stream)

        def __dlpack_device__(self):
            return 1, 0

    assert ops.pick(Foreign()).tolist() == [0, 2, 4]
    assert ops.pick(array.array("f", [1, 2])).tolist() == [2, 4]


def overlapping(ops, written, read):
    whole = values(16)
    ops.add_into(whole[written], whole[read])


def self_overlapping():
    return np.lib.stride_tricks.as_strided(values(4), (4,), (0,))


WRONG_CALLS = [
    (lambda ops: ops.scale(), "argument `x` is missing"),
    (lambda ops: ops.scale([[1.0]]), "argument `x` must be a tensor, not list"),
    (lambda ops: ops.scale(values(3)), "argument `x` is T[M, N], so it must have rank 2, not 1"),
    (lambda ops: ops.scale(values(2, 3), values(4)), "axis 0 of `bias` must have length N = 3, not 4"),
    (
        lambda ops: ops.scale(values(2, 3), values(3, dtype=int)),
        "`bias` must have type f32, as `x` has, not i64",
    ),
    (lambda ops: ops.scale(values(2, 3), by="much"), "argument `by` must be a float, not a string"),
    (lambda ops: ops.scale(values(2, 3), by=values(3)), "argument `by` must be a scalar, not ndarray"),
    (lambda ops: ops.scale(values(2, 3), negate=2), "argument `negate` must be a bool, not an integer"),
    (lambda ops: ops.scale(values(2, 3), size=2), "scale has no parameter 'size'"),
    (lambda ops: ops.scale(values(2, 3), x=values(2, 3)), "argument 'x' is given twice"),
    (lambda ops: ops.scale(values(2, 3, dtype=complex)), "complex128, which is not a type"),
    (lambda ops: ops.scale(values(2, 3, dtype=">f4")), "argument `x` has the other byte order"),
    (lambda ops: ops.scale(values(2, 3), out=values(3, 2)), "result 0 must have shape [2, 3], not [3, 2]"),
    (lambda ops: ops.scale(values(2, 3), out=values(3, 2).T), "result 0 must be contiguous"),
    (
        lambda ops: ops.scale(values(2, 3), out=values(2, 3, dtype=int)),
        "result 0 must have type f32, not i64",
    ),
    (lambda ops: ops.scale(x := values(2, 3), out=x), "result 0 is written, and overlaps argument `x`"),
    (lambda ops: ops.pair(values(6), out=values(3)), "pair has 2 results, but 'out' gives 1"),
    (lambda ops: ops.pair(values(6), "f33"), "argument `to` must be a type"),
    (lambda ops: ops.pair(values(5)), "axis 0 of `x` must have length"),
    (lambda ops: ops.pair(values(6), "f32", 1), "pair takes 2 arguments, not 3"),
    (lambda ops: ops.repeat(values(2), 100), "too many times"),
    (lambda ops: ops.repeat(values(2), 1.5), "argument `times` must be an integer, not a float"),
    (lambda ops: ops.repeat(values(2), 2**64), "which does not fit int"),
    (lambda ops: ops.repeat(values(2), 1, 256), "argument `step` is 256, which does not fit u8"),
    (lambda ops: ops.wide(np.ones(1, np.uint64), -1), "which does not fit u64"),
    (
        lambda ops: ops.add_into(np.broadcast_to(values(1), (3,)), values(3)),
        "`total` is written, but is read-only",
    ),
    (lambda ops: ops.add_into(self_overlapping(), values(4)), "its strides make it overlap itself"),
    (lambda ops: overlapping(ops, np.s_[:8], np.s_[7:15]), "`total` is written, and overlaps argument `x`"),
    (
        lambda ops: overlapping(ops, np.s_[2::2], np.s_[12::-2]),
        "`total` is written, and overlaps argument `x`",
    ),
]


@pytest.mark.parametrize(("call", "message"), WRONG_CALLS, ids=[message for _, message in WRONG_CALLS])
def test_a_wrong_call_is_named(ops, call, message):
    with pytest.raises(tilecc.ArgumentError, match=re.escape(message)):
        call(ops)


def test_a_wrong_shape_compiles_nothing_and_is_refused_when_warm():
    product = tilecc.compile(SOURCE).product
    for variants in (0, 1):
        with pytest.raises(
            tilecc.ArgumentError, match="axis 0 of `b` must have length K = 3, not 4"
        ) as raised:
            product(values(2, 3), values(4, 5), out=values(2, 5))
        assert product.variant_count == variants
        assert raised.value.diagnostics[0].line == SOURCE.count("\n") - 1
        np.testing.assert_array_equal(product(values(2, 3), values(3, 5)), values(2, 3) @ values(3, 5))


def test_a_target_refuses_tensors_of_another_device():
    with pytest.raises(tilecc.ArgumentError, match="argument `x` is on device cpu, but the target is sm_80"):
        tilecc.compile(SOURCE, target="sm_80").scale(values(2, 3))


def test_errors_in_opening(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.tile"):
        tilecc.load(tmp_path / "absent.tile")
    with pytest.raises(tilecc.ArgumentError, match="no target 'z80'"):
        tilecc.compile(SOURCE, target="z80")
    with pytest.raises(tilecc.ArgumentError, match="'stages' takes an integer"):
        tilecc.compile(SOURCE, settings={"stages": -1})
    with pytest.raises(AttributeError, match="it has: scale, pair"):
        tilecc.compile(SOURCE).scael  # noqa: B018


def test_a_compile_error_carries_its_diagnostic():
    ops = tilecc.compile("def f(x: f32[N]) -> f32[N]:\n    return x + undefined\n", path="mine.tile")
    with pytest.raises(
        tilecc.CompileError, match=r"mine.tile:2:16: error: .*\n.*x \+ undefined\n *\^"
    ) as raised:
        ops.f(values(3))
    (diagnostic,) = raised.value.diagnostics
    assert (diagnostic.severity, diagnostic.path, diagnostic.line, diagnostic.column) == (
        "error",
        "mine.tile",
        2,
        16,
    )


def test_reflection(ops):
    assert ops.scale.__doc__ == "Scales each row."
    assert repr(ops.repeat) == "<tile kernel repeat(x: f32[N], times: int, step: u8 = 1)>"
    assert [each.is_inout for each in ops.add_into.parameters] == [True, False]
    assert [kernel.result_count for kernel in ops][:3] == [1, 2, 0]
    assert copy.deepcopy(ops["scale"]) is ops.scale


def test_defines_are_defaults():
    ops = tilecc.compile(SOURCE, defines={"negate": True, "by": 3, "mode": "f32", "T": np.float32})
    x = values(1, 2)
    assert ops.scale(x).tolist() == [[0, -3]]
    assert ops.scale(x, negate=False, by=1).tolist() == [[0, 1]]
    assert ops.pick(x[0]).tolist() == [2, 3]
    with pytest.raises(tilecc.ArgumentError, match="must have type f32, not f64"):
        ops.scale(x.astype(float))


def test_a_misspelt_define_gets_a_warning():
    with pytest.warns(UserWarning, match="the define BLOC has no effect"):
        tilecc.compile("BLOCK = tune(4, 8)\n", defines={"BLOC": 8})


def test_print_and_assert_on_contents(capsys):
    source = """
def f(x: f32[N]):
    for i in grid(1):
        print("first", x[0], x[0:2])
        assert x[1] > 0, "the second must be positive"
"""
    f = tilecc.compile(source, settings={"debug": 1}).f
    f(values(3))
    assert capsys.readouterr().out == "first 0.0 [0.0, 1.0]\n"
    with pytest.raises(tilecc.KernelAssertionError, match=r":5:.*the second must be positive"):
        f(-values(3))


@pytest.mark.parametrize(
    "formula",
    ["concat((x[0, 3:], x[0]))", "x[3:, 3:].reshape(-1)", "sort(x[3:, 3:], axis=None)"],
)
def test_a_negative_length_that_would_change_the_count_of_elements_is_refused(formula):
    f = tilecc.compile(f"def f(x: f32[N, N]):\n    return {formula}\n").f
    assert len(f(values(4, 4))) in (1, 5)
    for size in (1, 2):
        with pytest.raises(tilecc.TileError, match="negative"):
            f(values(size, size))


HOST_CODE = """
def rounds(x: f32[N], count: int, limit: f32) -> f32[N]:
    y = empty((N,), f32)
    y[:] = x
    a, b, reach = 1, 2, 1.0
    for i in range(count, 0, -1):
        if reach > limit:
            break
        grown = empty((N + count,), f32)
        for n in grid(tiles(N + i)):
            grown[n] = y[n - i] * a
        if i % 2 == 0:
            for n in grid(tiles(N)):
                y[n] = grown[n + i] + b
        a, b, reach = b, a, reach * 1.5
    for k in tiles(N, size=4):
        ones = empty((k, 100), f32)
        for j in grid(len(k)):
            ones[j, :] = 1
        for j in grid(1):
            y[k.start] += sum(ones[:, 99])
    return y
"""


@pytest.mark.parametrize(("count", "limit"), [(0, 9), (5, 9), (200, 9), (6, 0.5)])
def test_host_loops_and_branches(count, limit):
    expected, a, b, reach = values(10), 1, 2, 1.0
    for i in range(count, 0, -1):
        if reach > limit:
            break
        expected = expected * a + b if i % 2 == 0 else expected
        a, b, reach = b, a, reach * 1.5
    expected[::4] += [4, 4, 2]
    np.testing.assert_array_equal(tilecc.compile(HOST_CODE).rounds(values(10), count, limit), expected)


def test_a_size_sweep_compiles_few_variants():
    softmax = tilecc.load(ROOT / "examples/tour/softmax.tile").softmax
    for size in [*range(1, 70), *range(70, 4097, 61), 4096]:
        y = softmax(np.zeros((size // 16 + 1, size), np.float32))
        np.testing.assert_allclose(y[-1], 1 / size, rtol=1e-5)
    assert softmax.variant_count <= 30


def test_the_gil_is_released_while_a_kernel_runs():
    """The kernel ends only once another Python thread has seen it start."""
    source = """
def wait(flags: inout[i32[2]]):
    for i in grid(1):
        atomic_store(flags[0], 1)
        spins = 0
        while atomic_load(flags[1]) == 0 and spins < 2**34:
            spins += 1
        flags[0] = atomic_load(flags[1]) + 1
"""
    flags = np.zeros(2, np.int32)
    waiter = threading.Thread(target=tilecc.compile(source).wait, args=(flags,))
    waiter.start()
    while waiter.is_alive() and not flags[0]:
        waiter.join(0.001)
    flags[1] = 5
    waiter.join()
    assert flags[0] == 6


def test_the_op_library():
    assert "softmax" in dir(tilecc.ops)
    assert tilecc.ops.softmax(np.zeros((1, 4), np.float32)).tolist() == [[0.25] * 4]
    assert not hasattr(tilecc.ops, "no_such_op")
