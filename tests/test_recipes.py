"""What an error offers in place of a missing NumPy function computes what that function does."""

import re

import numpy as np
import pytest

import tilecc

X, Y = np.float32([[1, 0, 3], [4, 2, 0.5], [2, 1, 1]]), np.float32([[2, 0, 1], [0, 1, 3], [1, 2, 2]])
INDEX = Y.astype(np.int64) % 3
UNARY = ["square", "tan", "arctan", "isfinite", "logical_not", "std", "tril", "triu", "ravel", "zeros_like"]
BINARY = ["power", "logical_and", "logical_or", "matmul"]
EXPECTED = {name: getattr(np, name)(X) for name in UNARY} | {name: getattr(np, name)(X, Y) for name in BINARY}
EXPECTED |= {
    "softmax": np.exp(X) / np.exp(X).sum(1, keepdims=True),
    "relu": X,
    "silu": X / (1 + np.exp(-X)),
    "log10": np.log10(X, where=X > 0, out=np.full_like(X, -np.inf)),
    "cummax": np.maximum.accumulate(X, 1),
    "eye": np.eye(3),
    "expand_dims": X[None],
    "roll": np.roll(X, 1, 0),
    "take_along_axis": np.take_along_axis(X, INDEX, 1),
}


def evaluate(expression):
    source = (
        f"def f(x: f32[M, N], y: f32[M, N], index: i64[M, N]):\n    assert M == N\n    return {expression}\n"
    )
    return tilecc.compile(source, target="interp").f(X, Y, INDEX)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recipe(name):
    for call in (f"{name}(x)", f"x.{name}()"):
        with pytest.raises(tilecc.CompileError) as refusal:
            evaluate(call)
        (recipe,) = re.findall("as in `(.*)`", str(refusal.value))
    np.testing.assert_allclose(evaluate(recipe), EXPECTED[name], rtol=1e-5)
