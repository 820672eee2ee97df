"""Kernels as PyTorch custom operators, which work under autograd, `torch.compile` and CUDA graphs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilecc import _bridge
from tilecc._errors import ArgumentError
from tilecc._module import Kernel, Parameter

__all__ = ["custom_op"]

_SCHEMA_TYPES = {"bool": "bool", "int": "SymInt", "float": "float", "str": "str", "dtype": "ScalarType"}
_SIZE_FUNCTIONS = {"cdiv": lambda a, b: -(-a // b), "min": torch.sym_min, "max": torch.sym_max}


def _schema(kernel: Kernel) -> str:
    """A parameter with a default is optional, since a kernel takes None for its default."""
    formals = []
    for index, each in enumerate(kernel.parameters):
        kind = _SCHEMA_TYPES.get(each.kind, f"Tensor(a{index}!)" if each.is_inout else "Tensor")
        formals.append(f"{kind}? {each.name}=None" if each.has_default else f"{kind} {each.name}")
    results = ", ".join(["Tensor"] * kernel.result_count)
    return f"({', '.join(formals)}) -> {results if kernel.result_count == 1 else f'({results})'}"


def _example(size: Any) -> int:
    """The value in the call being traced. `int` would tie the trace to it."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return 2 if hint is None else int(hint)


def _stand_in(kernel: Kernel, parameter: Parameter, argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        dtype = _bridge.dtype_number(argument.dtype, kernel.__name__, parameter.name)
        return _bridge.Description(0, dtype, tuple(map(_example, argument.shape)))
    if isinstance(argument, torch.SymInt):
        return int(argument) if parameter.is_constant else _example(argument)
    return argument


def _fake_results(kernel: Kernel, *arguments: Any) -> Any:
    """The compiler gives each length as an expression of the arguments' sizes, which may be symbolic."""
    if not kernel.result_count:
        return None
    pairs = zip(kernel.parameters, arguments, strict=False)
    formulas = kernel._result_formulas(*(_stand_in(kernel, *pair) for pair in pairs))
    sizes: list[Any] = [each.default for each in kernel.parameters]
    for index, argument in enumerate(arguments):
        sizes[index] = sizes[index] if argument is None else getattr(argument, "shape", argument)
    guards, shapes = eval(formulas, {"__builtins__": {}, "sizes": sizes, **_SIZE_FUNCTIONS})
    for guard in guards:
        torch._check(guard)
    model = next((each for each in arguments if isinstance(each, torch.Tensor)), torch.empty(0))
    results = tuple(
        model.new_empty(
            [torch.sym_max(length, 0) for length in lengths], dtype=_bridge.dtype_in(torch, dtype)
        )
        for dtype, lengths in shapes
    )
    return results[0] if kernel.result_count == 1 else results


def _define(name: str, kernel: Kernel) -> Any:
    if not any(each.kind == "tensor" for each in kernel.parameters):
        raise ArgumentError(f"{kernel.__name__} takes no tensor, so an operator would have no device")

    def run(*arguments: Any) -> Any:
        return kernel(*arguments)

    written = [each.name for each in kernel.parameters if each.is_inout]
    operator = torch.library.custom_op(name, run, mutates_args=written, schema=_schema(kernel))
    operator.register_fake(functools.partial(_fake_results, kernel))
    return operator


class _Gradient:
    """Feeds the backward kernel by the names of its parameters."""

    def __init__(
        self, name: str, forward: Kernel, backward: Kernel, results: Sequence[str], gradients: Sequence[str]
    ) -> None:
        self.forward, self.results, self.gradients = forward, results, gradients
        self.inputs = [each.name for each in forward.parameters]
        self.wanted = [each.name for each in backward.parameters]
        if len(results) != forward.result_count:
            raise ArgumentError(
                f"{forward.__name__} has {forward.result_count} results: name each in results="
            )
        if len(gradients) != backward.result_count or not set(gradients) <= set(self.inputs):
            raise ArgumentError(f"gradients= must name a parameter for each result of {backward.__name__}")
        known = [*self.inputs, *results, *(f"d{result}" for result in results)]
        for each in backward.parameters:
            if each.name not in known and not each.has_default:
                raise ArgumentError(f"{backward.__name__} takes `{each.name}`, which is not one of {known}")
        self.operator = _define(f"{name}_backward", backward)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = {each.name: each.default for each in self.forward.parameters if each.kind != "dtype"}
        values |= {name: value for name, value in zip(self.inputs, inputs, strict=False) if value is not None}
        values |= zip(self.results, output if isinstance(output, tuple | list) else [output], strict=True)
        ctx.tensor_names = [name for name in self.wanted if isinstance(values.get(name), torch.Tensor)]
        ctx.scalars = {name: values.get(name) for name in self.wanted if name not in ctx.tensor_names}
        ctx.save_for_backward(*(values[name] for name in ctx.tensor_names))

    def compute(self, ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        values = ctx.scalars | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
        values |= {f"d{name}": gradient for name, gradient in zip(self.results, incoming, strict=True)}
        computed = self.operator(*(values[name] for name in self.wanted))
        by_name = dict(zip(self.gradients, computed if len(self.gradients) > 1 else [computed], strict=True))
        needed = dict(zip(self.inputs, ctx.needs_input_grad, strict=False))
        if missing := [name for name, is_needed in needed.items() if is_needed and name not in by_name]:
            raise ArgumentError(
                f"the backward kernel of {self.forward.__name__} gives no gradient for {missing}"
            )
        return tuple(by_name[name] if is_needed else None for name, is_needed in needed.items())


def custom_op(
    name: str,
    kernel: Kernel,
    backward: Kernel | None = None,
    *,
    results: Sequence[str] = ("y",),
    gradients: Sequence[str] | None = None,
) -> Callable[..., Any]:
    """Registers `kernel` as the operator `name`, such as "mylib::softmax", and gives it.

    Each parameter of `backward` is named for what it takes: a parameter of `kernel`, one of its `results`, or
    the gradient of a result, as "d" and the result's name. It gives the gradients of the parameters that
    `gradients` names, which by default are the first tensors.
    """
    operator = _define(name, kernel)
    if backward is not None:
        tensors = [each.name for each in kernel.parameters if each.kind == "tensor"]
        gradient = _Gradient(name, kernel, backward, results, gradients or tensors[: backward.result_count])
        operator.register_autograd(gradient.compute, setup_context=gradient.save)
    return operator  # type: ignore[no-any-return]
