"""Every op of examples/ against PyTorch in float64. bench/library holds the references."""

import functools
import re

import pytest
import torch

import tilecc
from bench.harness import mismatch, tensors_of
from bench.library import EXAMPLES, FILES, Inputs, all_ops

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
OPS = all_ops()
# Every size in float32, where the tolerance is tight; and the first in bfloat16.
CASES = [
    pytest.param(op, sizes, dtype, id=f"{op.name}-{index}-{dtype}".replace("torch.", ""))
    for op in OPS
    for index, sizes in enumerate(op.tests)
    for dtype in [torch.float32, torch.bfloat16][: 1 if index else 2]
]


@functools.cache
def module_of(file):
    return tilecc.load(EXAMPLES / f"{file}.tile")


def moved(x, device):
    return x.to(device) if isinstance(x, torch.Tensor) else x


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("op", "sizes", "dtype"), CASES)
def test_against_pytorch_in_float64(op, sizes, dtype, device):
    given, exact = (op.make(Inputs("cpu", dtype, widen), **sizes) for widen in (False, True))
    results = module_of(op.file)[op.name](*(moved(x, device) for x in given.arguments))
    expected = (exact.expected or exact.reference)()
    assert mismatch([x.cpu() for x in tensors_of(results)], expected, given.tolerance) is None


def test_every_op_has_a_reference_and_a_line_in_the_index():
    timed = {
        name
        for path in FILES
        for name in re.findall(r"^@bench.*\n(?:[ )].*\n)*def (\w+)", path.read_text(), re.M)
    }
    assert timed == {op.name for op in OPS}
    assert all(
        getattr(tilecc.ops, op.name).parameters == module_of(op.file)[op.name].parameters for op in OPS
    )
    index = (EXAMPLES / "README.md").read_text()
    assert [op.name for op in OPS if f"`{op.name}`" not in index or f"({op.file}.tile)" not in index] == []
