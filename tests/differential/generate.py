"""Whole programs: a few stages, each a whole-tensor formula or a grid, which may read the stages before it.

No two iterations write one place, except with atomics that commute, so every program has one right answer.
"""

import contextlib
from dataclasses import replace

from .chains import chain
from .control import control
from .convolutions import convolution
from .effects import effects
from .exact import EXACT_LIMIT, Exact
from .extremes import extremes
from .indices import Indices
from .program import ANY, FLOATS, Axis, Expression, Name, Program
from .reads import expand
from .rounds import Rounds
from .scans import Scans
from .smooth import Smooth
from .stencils import stencil
from .views import views

KINDS = {"grid": 3, "formula": 3, "mixed": 3, "layer": 1.5, "rounds": 1.5, "scans": 0.7, "convolution": 0.7}
KINDS |= {"indices": 2, "chain": 1, "views": 1.5, "effects": 2, "control": 1, "extremes": 1, "stencil": 1}
# The kinds whose one stage is a `layer`, and those that write all of it themselves.
LAYERS = {"layer": Exact, "rounds": Rounds, "scans": Scans, "indices": Indices}
WHOLE_STAGES = {"convolution": convolution, "chain": chain, "views": views, "effects": effects}
WHOLE_STAGES |= {"control": control, "extremes": extremes, "stencil": stencil}
ROUNDS_SIDES = [[1, 5, 7, 13, 16, 31, 33, 64, 70, 100], [1, 5, 16, 17, 40, 64, 70, 100, 130, 300]]
HINTS = {
    "warps": [1, 2, 4, 8, 16, 32],
    "stages": [1, 2, 3, 4, 8],
    "cluster": [1, 2, 4],
    "occupancy": [1, 2, 4],
    "split": [1, 2, 3, 4],
    "persistent": [True, False],
    "swizzle": [1, 4],
    "tma": [True, False],
}
SETTINGS = ["fuse=0", "strict=1", "cores=2", "cores=1", "generality=2"]
OPTIONS_MARK = "# options:"


class Generator:
    def __init__(self, seed, kind, is_large):
        self.program = p = Program(seed, is_large)
        self.kind = kind or p.weighted(KINDS)
        self.exact = LAYERS.get(self.kind, Exact)(p)
        self.is_smooth = p.chance({"grid": 0.2, "layer": 0.2, "formula": 0.4, "mixed": 0.4}.get(self.kind, 0))
        p.is_dense = self.kind in ("layer", "rounds")
        p.favours_products = p.is_dense or (self.kind not in LAYERS and p.chance(0.3))
        p.most_elements = 100_000 if p.is_dense and not is_large else p.most_elements
        self.rounds_weights = self.is_smooth and p.chance(0.8 if p.favours_products else 0.2)
        self.block_sizes = set()  # of the current grid: two axes of one tile never have one length
        p.allows_empty = not self.is_smooth

    def result_dimensions(self, least):
        p, axes = self.program, []
        if self.kind == "rounds":
            return tuple(map(p.new_dimension, ROUNDS_SIDES))
        if p.is_dense:
            for most in [5] * p.chance(0.15) + [384, 256]:
                axes.append(p.whole(p.dimension(most, unlike=[axis.length for axis in axes])))
            return tuple(axis.dimension for axis in axes)
        least = 2 if p.favours_products else least
        for _ in range(max(p.pick([0, 1, 1, 2, 2, 2, 2, 2, 3, 3]), least)):
            axes.append(
                p.whole(
                    p.dimension(
                        p.room(axes) // (1 if p.favours_products else 4) + 2,
                        unlike=[axis.length for axis in axes],
                    )
                )
            )
        return tuple(axis.dimension for axis in axes)

    def body(self, dtype, axes, is_smooth):
        depth = self.program.pick([1, 1, 2, 2, 3] if self.program.favours_products else [1, 2, 2, 3, 3, 4])
        depth = 1 if self.program.is_dense else depth
        if self.kind in LAYERS and not is_smooth and len(axes) > self.program.is_dense:
            return self.exact.layer(dtype, tuple(axes))
        if not is_smooth:
            return self.exact.value(dtype, axes, depth)
        # The offset keeps the tolerance, which is relative, away from a result that cancels to 0.
        return Expression(f"{Smooth(self.exact, self.rounds_weights).value(tuple(axes), depth)} + 3", ANY)

    def formula(self, dtype, is_smooth):
        p = self.program
        dimensions = self.result_dimensions(0)
        x, name = self.body(dtype, tuple(map(p.whole, dimensions)), is_smooth), p.fresh("y")
        p.emit(f"{name} = {x}")
        return Name(name, dtype, dimensions, x.bound)

    def partition(self, dimension, is_batch):
        """One way to cover a dimension: a loop's name and range, and an axis or a scalar index."""
        p = self.program
        name, length = p.fresh("m"), p.dimensions[dimension]
        forms = {"picked": 5, "sized": 3, "multiple": 0.5, "rows": 1.5, "blocks": 1.5, "whole": 2}
        forms |= {"picked": 1, "whole": 8} if self.kind == "scans" else {}
        form = p.weighted(forms | {"picked": 25, "sized": 10} if self.kind == "layer" else forms)
        size = p.pick(
            [16, 64, 64, 128, 128, 192] if self.kind == "layer" else [1, 3, 4, 8, 16, 16, 24, 32, 64, 64, 128]
        )
        if form == "whole":
            return None, None, p.whole(dimension)
        if (form == "rows" and length <= 130 and not p.is_dense) or (p.is_dense and is_batch):
            return name, dimension, name
        if form == "blocks" and size > 1 and str(size) not in self.block_sizes:
            self.block_sizes.add(str(size))
            axis = p.window(f"{name} * {size}", size, dimension)
            return name, f"cdiv({dimension}, {size})", replace(axis, share=length + size)
        if form == "sized" and (size > 1 or "1" not in self.block_sizes):
            self.block_sizes |= {"1"} if size == 1 else set()
            return name, f"tiles({dimension}, size={size})", p.span(name, dimension, size)
        return name, f"tiles({dimension}{', multiple=8' * (form == 'multiple')})", p.span(name, dimension)

    @contextlib.contextmanager
    def loops(self, dimensions):
        """Enters a grid, and loops inside it, that cover the dimensions. Gives an index for each."""
        p = self.program
        self.block_sizes = set()
        parts = [self.partition(each, place < len(dimensions) - 2) for place, each in enumerate(dimensions)]
        looped = [part for part in parts if part[0]]
        inner = [looped.pop()] if len(looped) > 1 and p.chance(0.2) else []
        names, ranges = zip(*[part[:2] for part in looped] or [(p.fresh("g"), "1")], strict=True)
        hints = "".join(
            f", {hint}={p.pick(values)}"
            for hint, values in HINTS.items()
            if p.chance(0.15 if p.is_dense else 0.08)
        )
        rows = 1
        for dimension, part in zip(dimensions, parts, strict=True):
            rows *= 1 if isinstance(part[2], Axis) else max(p.dimensions[dimension], 1)
        with contextlib.ExitStack() as stack:
            stack.enter_context(p.block(f"for {', '.join(names)} in grid({', '.join(ranges)}{hints}):", rows))
            for name, extent, _ in inner:
                stack.enter_context(
                    p.block(f"for {name} in {extent if 'tiles' in extent else f'range({extent})'}:")
                )
            p.scalars += [name for name, extent, _ in looped + inner if "tiles" not in extent]
            p.scalars += [
                f"{name}.{end}" for name, extent, _ in looped if "size" in extent for end in ("start", "stop")
            ]
            p.in_grid = True
            yield [part[2] for part in parts]
            p.in_grid = False

    def store(self, target, indices, form, is_smooth):
        p = self.program
        axes = tuple(index for index in indices if isinstance(index, Axis))
        subscripts = [index.index if isinstance(index, Axis) else index for index in indices]
        if form == "scattered":
            place = p.random.randrange(len(indices))
            at = indices[place].positions if isinstance(indices[place], Axis) else indices[place]
            subscripts[place] = p.pick(
                [f"{at} + 1", f"{at} - 3", f"{at} * 2", f"{target.axes[place]} - 1 - {at}"]
            )
        where = f"{target.name}[{', '.join(subscripts)}]"
        x = self.body(target.dtype, axes, is_smooth)
        if form == "masked":
            p.emit(f"store({where}, {x}, where={self.exact.operand('bool', axes, 2)})")
        else:
            p.emit(f"{where} {'+=' if form == 'added' else '='} {x}")
        return ANY if target.dtype not in FLOATS else x.bound * 1.25 + 4

    def atomic(self, target, indices):
        """Many points meet in each place. A float's terms are 0 or 1, so that their sum is exact."""
        p = self.program
        axes = tuple(index for index in indices if isinstance(index, Axis))
        kinds = ["add"] if target.dtype in FLOATS else ["add", "add", "min", "max", "xor", "or", "and"]
        x = self.exact.value("bool" if target.dtype in FLOATS else target.dtype, axes, 2)
        first = self.exact.value("i64", axes, 1)
        others = [expand(axes[-1].positions, axes[-1:], axes) if axes else "0"] * (len(target.axes) - 1)
        where = f"{target.name}.at[{', '.join([f'{first} % ({target.axes[0]} + 1)', *others])}]"
        mask = f", where={self.exact.operand('bool', axes, 1)}" if p.chance(0.3) else ""
        p.emit(f"atomic_{p.pick(kinds)}({where}, {x}.to({target.dtype}){mask})")
        return EXACT_LIMIT if target.dtype in FLOATS else ANY

    def grid(self, dtype, is_smooth):
        p = self.program
        dimensions = self.result_dimensions(1)
        forms = {"plain": 6, "masked": 1.5, "scattered": 1}
        if dtype in ("f32", "i32", "i64", "u32", "f64") and not is_smooth:
            forms |= {"added": 1, "atomic": 2}
        form = p.weighted(forms)
        if p.chance(0.15):
            target = p.tensor_parameter(dtype, dimensions, inout=True)
        else:
            target = Name(p.fresh("y"), dtype, dimensions, 1)
            creator = "empty" if form == "plain" else p.pick(["zeros", "ones"])
            p.emit(f"{target.name} = {creator}(({', '.join(dimensions)},), {dtype})")
        side = None
        if self.kind in ("rounds", "scans", "indices") and form != "atomic" and p.chance(0.3):
            side = Name(p.fresh("y"), dtype, dimensions, ANY)
            p.emit(f"{side.name} = empty(({', '.join(dimensions)},), {dtype})")
            p.side_results.append(side)
        with self.loops(self.result_dimensions(1) if form == "atomic" else dimensions) as indices:
            bound = (
                self.atomic(target, indices)
                if form == "atomic"
                else self.store(target, indices, form, is_smooth)
            )
            if side:
                self.store(side, indices, "plain", is_smooth)
        return replace(target, bound=bound)

    def stage(self, is_smooth):
        p = self.program
        if self.kind in WHOLE_STAGES:
            return WHOLE_STAGES[self.kind](p)
        is_grid = p.chance(
            {"formula": 0, "mixed": 0.5, "layer": 0.7, "scans": 0.7, "indices": 0.6}.get(self.kind, 1)
        )
        types = {
            "layer": ["f32", "f32", "bf16", "bf16", "f16", "i32"],
            "rounds": ["f32"] * 6 + ["i32", "i32", "f64"],
            "scans": ["f32", "f32", "i32", "i32", "i64", "f64", "u32"],
            "indices": ["f32", "f32", "i32", "i32", "i64", "u8", "bf16"],
        }
        dtype = p.pick(types[self.kind]) if self.kind in types else self.exact.some_type()
        return (self.grid if is_grid else self.formula)("f32" if is_smooth else dtype, is_smooth)

    def source(self):
        p = self.program
        results = []
        stages = p.pick(
            {"mixed": [2, 2, 3], "grid": [1, 1, 1, 2], "formula": [1, 1, 1, 2]}.get(self.kind, [1])
        )
        for stage in range(stages):
            is_last = stage == stages - 1
            made = self.stage(self.is_smooth and is_last)
            if made.axes and (made.dtype not in FLOATS or made.bound < 2**23):
                p.tensors.append(made)
            if made.name[0] == "y" and (is_last or p.chance(0.4)):
                results.append(made)
        p.settings += [setting for setting in SETTINGS if p.chance(0.1)]
        if p.dimensions and p.chance(0.25):
            p.add_neighbouring_cases()
        settings = "".join(f" --set {setting}" for setting in p.settings)
        settings += f" --set size_seed={p.pick([0, 0, 1, 1, 2])}"  # the first variant of `tilecc test`
        tolerance = 2e-3 if self.rounds_weights else 1e-4 if self.is_smooth else 0
        return f"{OPTIONS_MARK}{settings}\n" + p.source(results + p.side_results, tolerance)


def generate(seed, kind=None, is_large=False):
    """The source of a program with one @check. Its first line gives the options to compile it with."""
    return Generator(seed, kind, is_large).source()


def options_of(source):
    first = source.partition("\n")[0]
    return first.removeprefix(OPTIONS_MARK).split() if first.startswith(OPTIONS_MARK) else []
