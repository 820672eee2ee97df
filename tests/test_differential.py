"""A quick slice of the random programs. See docs/testing.md for long runs."""

import pytest
from differential.generate import KINDS, OPTIONS_MARK, generate
from differential.runner import run, shrunk
from harness import TARGETS, run_unit


@pytest.mark.parametrize("kind", KINDS)
def test_random_programs(target, on_target, kind):
    first = 10 * list(TARGETS).index(target)
    seeds = range(first, first + (3 if target.startswith("sim") else 8))
    failures = {seed: failure.message for seed in seeds if (failure := run(generate(seed, kind), target))}
    assert not failures


@pytest.mark.parametrize("fuse", [0, 1])
def test_random_formulas_fused_and_not(fuse):
    for seed in range(100, 112):
        source = f"{OPTIONS_MARK} --set fuse={fuse}\n{generate(seed, 'formula')}"
        assert run(source, "cpu", variants=1) is None, seed


def test_a_sample_agrees_with_the_whole(write_tile):
    """`bench` computes only a sample of the expected results, by another way through the interpreter."""
    run_unit("interp_sample_test", *(write_tile(generate(seed), f"{seed}.tile") for seed in range(200)))


def test_shrinking_keeps_the_failure():
    source = """
@check(N=100, M=64, x=randint(0, 5, (N, M)), w=randint(0, 5, (M,)), tol=0)
def kernel(x: i32[N, M], w: i32[M]) -> (i32[N], i32[M]):
    y = empty((N,), i32)
    for n in grid(tiles(N), warps=2):
        t = x[n, :] * w[:] + 4
        store(y[n], sum(maximum(t, 3), axis=1), where=n != 5)
    return y, w * 2
"""
    small, failure = shrunk(source, run(source, "interp"))
    assert "never written" in failure.message
    assert "empty(" in small
    assert not any(word in small for word in ("warps", "maximum", "randint(0, 5, (M,))", "N=100"))
