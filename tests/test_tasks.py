"""The tasks for coding agents, and their grader."""

import re
import sys

import pytest
from harness import ROOT, tile_files

torch = pytest.importorskip("torch")
sys.path.append(str(ROOT))

import tilecc  # noqa: E402
from bench.tasks import first_trial, practice, second_trial  # noqa: E402
from bench.tasks.grade import check, grade  # noqa: E402
from bench.tasks.task import TASKS  # noqa: E402

HEADER = "def bias_mish(x: f32[M, N], bias: f32[N]) -> f32[M, N]:\n"
MISH = "(x + bias) * tanh(log1p(exp(minimum(x + bias, 30))))"


def test_each_set_has_twelve_tasks_that_the_examples_lack():
    sources = "".join(path.read_text("utf-8") for path in tile_files("examples"))
    assert not set(TASKS) & set(re.findall(r"^def (\w+)", sources, re.MULTILINE))
    for module in (practice, first_trial, second_trial):
        assert sum(hasattr(module, name) for name in TASKS) == 12


@pytest.mark.parametrize("name", TASKS)
def test_pytorch_in_f32_passes_its_own_task(name):
    task = TASKS[name]

    def kernel(*arguments, out=None):
        results = task.reference(*arguments)
        for place, result in zip(
            out or [], results if isinstance(results, tuple) else [results], strict=False
        ):
            place.copy_(result)
        return results

    assert [check(task, kernel, sizes) for sizes in task.checked[:2]] == [None, None]
    assert f"```python\ndef {name}(" in task.statement()


def test_a_right_answer_is_timed(write_tile):
    task = TASKS["bias_mish"]
    small = type(task)(task.reference, task.inputs, {"M": 8, "N": 64}, task.checked)
    result = grade(small, write_tile(f"{HEADER}    return {MISH}"), ["eager"])
    assert result.problem is None and set(result.seconds) == {"tile", "eager"}


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (f"{HEADER}    return 1.001 * {MISH}", "result 0 is wrong"),
        (f"{HEADER}    return where(arange(N) < 780, {MISH}, 0)", "'N': 781"),
        (f"{HEADER.replace('-> f32', '-> f64')}    return {MISH}", "torch.float64"),
        (f"{HEADER}    return nothing", "nothing"),
        (f"{HEADER.replace('bias_mish', 'other')}    return x", "no entry point"),
        (
            HEADER.replace("f32[M, N]", "inout[f32[M, N]]", 1)
            + f"    y = {MISH}\n    x[...] = 7\n    return y",
            "argument 0 is wrong",
        ),
    ],
)
def test_a_wrong_answer_is_not_timed(write_tile, source, problem):
    result = grade(TASKS["bias_mish"], write_tile(source), ["eager"])
    assert problem in result.problem and not result.seconds


@pytest.mark.parametrize("path", tile_files("bench/tasks/answers"), ids=lambda path: path.stem)
def test_the_answers_are_still_right(path):
    task = TASKS[path.stem]
    assert check(task, tilecc.load(path)[path.stem], task.checked[1]) is None
