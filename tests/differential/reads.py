"""The leaves of expressions: loads in every form of index, names, positions and constants."""

from .program import ANY, FLOATS, NIBBLES, Expression, shape_text

POSITION_BOUND = 2**17


def expand(text, own_axes, axes):
    """A tile over `own_axes`, arranged to broadcast against `axes`."""
    ordered = [axis for axis in axes if axis in own_axes]
    if ordered != list(own_axes):
        order = tuple(own_axes.index(axis) for axis in ordered)
        text = f"{text}.T" if len(order) == 2 else f"permute({text}, {order})"
    if not own_axes or ordered == list(axes[len(axes) - len(ordered) :]):
        return text
    return f"{text}[{', '.join(':' if axis in own_axes else 'None' for axis in axes)}]"


def stretch(text, own_axes, axes):
    text = expand(text, own_axes, axes)
    return text if len(own_axes) == len(axes) else f"broadcast_to({text}, {shape_text(axes)})"


class Reads:
    def __init__(self, program):
        self.program = program

    def value(self, dtype, axes, depth):
        raise NotImplementedError

    def uniform(self):
        """A small i64 scalar that depends on no tensor."""
        p = self.program
        name = p.pick(p.scalars) if p.scalars and p.chance(0.85) else p.scalar_parameter()
        return p.pick([name, name, f"({name} % 3)", f"({name} // 2)", f"({name} - 1)", f"min({name}, 4)"])

    def scalar_index(self, dimension, depth):
        p = self.program
        if depth > 0 and p.in_grid and p.chance(0.3):
            return f"{self.value('i64', (), depth - 1)} % {dimension}"
        if p.chance(0.3):
            return p.pick(["0", f"{dimension} - 1"])
        # An index that is outside makes everything that is read through it 0, which tests little.
        return self.uniform() + f" % {dimension}" * p.chance(0.8)

    def vector_index(self, axis, dimension, depth):
        p = self.program
        if p.chance(0.96 if p.is_dense else 0.9 if p.favours_products else 0.7):
            return ":" if axis.length == dimension else axis.index
        at, small = axis.positions, p.pick([1, 2, 3, 4, 8, 16, 32])
        if not axis.is_span and p.chance(0.5):
            start, step = p.pick([str(small), self.uniform()]), p.pick([1, 1, 2, 3])
            return f"{start} : {start} + {step} * {axis.length} : {step}"
        if depth > 0 and p.chance(0.25):
            return f"{self.value(p.pick(['i32', 'i64', 'u8']), (axis,), depth - 1)} % ({dimension} + 1)"
        forms = [f"{at} + {small}", f"{at} - {small}", f"{at} // {small}", f"{at} % {small}", f"{at} * 2 + 1"]
        return p.pick(
            [*forms, f"{dimension} - 1 - {at}", f"({at} - 5) // {small}", f"{at} + {self.uniform()}"]
        )

    def tensor_for(self, dtype, dimensions):
        p = self.program
        ranked = [each for each in p.tensors if each.dtype == dtype and len(each.axes) == len(dimensions)]
        matching = [each for each in ranked if each.axes == tuple(dimensions)]
        if matching and p.chance(0.7):
            return p.pick(matching)
        if ranked and p.chance(0.25):
            return p.pick(ranked)
        while p.size(dimensions) > 2 * p.most_elements:
            dimensions[dimensions.index(max(dimensions, key=p.dimensions.get))] = p.dimension(16)
        return p.tensor_parameter(dtype, dimensions)

    def read_of(self, tensor, slots, depth):
        """`slots` has an axis, or None for a scalar index, for each dimension of the tensor."""
        indices = [
            self.vector_index(axis, dimension, depth) if axis else self.scalar_index(dimension, depth)
            for axis, dimension in zip(slots, tensor.axes, strict=True)
        ]
        if all(index == ":" for index in indices) and not self.program.in_grid:
            return tensor.name
        return f"{tensor.name}[{', '.join(indices)}]"

    def load(self, dtype, axes, depth):
        p = self.program
        slots = list(axes)
        if p.chance(0.6 if p.is_dense and len(axes) == 2 else 0.2):
            p.random.shuffle(slots)
        own_axes = list(slots)
        if not slots or p.chance(0.15):
            slots.insert(p.random.randint(0, len(slots)), None)
        tensor = self.tensor_for(dtype, [axis.dimension if axis else p.dimension(8) for axis in slots])
        text = self.read_of(tensor, slots, depth)
        if text.endswith("]") and dtype != "bool" and p.chance(0.03 if p.is_dense else 0.15):
            mask = f", where={self.value('bool', tuple(own_axes), depth - 1)}" if p.chance(0.6) else ""
            text = f"load({text}, fill={p.pick([0, 1, 3])}{mask})"
        return Expression(expand(text, own_axes, axes), max(tensor.bound, 3))

    def pointwise_load(self, dtype, axes, depth):
        p = self.program
        tensor = self.tensor_for(dtype, [p.dimension(130), p.dimension(130)])
        first = f"{self.value('i64', axes, depth - 1)} % {tensor.axes[0]}"
        last = expand(axes[-1].positions, axes[-1:], axes) if axes else self.uniform()
        return Expression(f"{tensor.name}.at[{first}, {last}]", tensor.bound)

    def packed_load(self, dtype, axes, depth):
        """4-bit elements, through a view of bytes."""
        p = self.program
        tensor = self.tensor_for("u8", [axis.dimension for axis in axes])
        packed = p.pick(["u4", "i4", "f4e2m1"] if dtype in FLOATS else ["u4", "i4"])
        indices = ", ".join(axis.index for axis in axes)
        return Expression(
            f"(bitcast({tensor.name}, {packed})[{indices}] * 2).to({dtype})", 30 if dtype[0] != "u" else ANY
        )

    def dequantised(self, dtype, axes, inner):
        """Narrow levels, less a zero, times a scale for each group along the `inner` axis."""
        p = self.program
        (outer,) = (axis for axis in axes if axis != inner)
        stored = p.pick([(outer, inner), (outer, inner), (inner, outer)])
        place = ", ".join(axis.index for axis in stored)
        dimensions = [axis.dimension for axis in stored]
        if packed := p.pick([None, "u4", "u4", "i4", "f4e2m1"]):
            levels = f"bitcast({p.tensor_parameter('u8', dimensions).name}, {packed})[{place}]"
        else:
            levels = f"{p.tensor_parameter(p.pick(['f8e4m3', 'f8e5m2', 'bf16']), dimensions).name}[{place}]"
        groups = f"{inner.positions} // {p.pick([8, 32, 32, 64, 128])}"
        scales = p.tensor_parameter(p.pick([dtype, "f32"]), [outer.dimension, inner.dimension]).name
        factor = expand(f"{scales}.at[{outer.positions}[:, None], {groups}]", (outer, inner), stored)
        zero = " * 2" if packed == "f4e2m1" else p.pick(["", " - 8"])
        return Expression(expand(f"(({levels}{zero}) * {factor}).to({dtype})", stored, axes), 64)

    def earlier_result(self, dtype, axes, depth):
        """A tensor that an earlier stage made."""
        p = self.program
        made = [each for each in p.tensors if each.name[0] != "x" and len(each.axes) >= max(len(axes), 1)]
        if not made:
            return None
        tensor = p.pick(made)
        slots = [None] * len(tensor.axes)
        for axis in sorted(axes, key=lambda axis: axis.dimension not in tensor.axes):
            free = [place for place, slot in enumerate(slots) if slot is None]
            slots[next((place for place in free if tensor.axes[place] == axis.dimension), free[-1])] = axis
        text = expand(self.read_of(tensor, slots, depth), [axis for axis in slots if axis], axes)
        return convert(Expression(text, tensor.bound), tensor.dtype, dtype)

    def name(self, dtype, axes, depth):
        p = self.program
        fitting = [each for each in p.tiles if set(each.axes) <= set(axes)]
        if not fitting:
            return None
        tile = p.pick([each for each in fitting if len(each.axes) == len(axes)] or fitting)
        return convert(Expression(stretch(tile.name, tile.axes, axes), tile.bound), tile.dtype, dtype)

    def positions(self, dtype, axes, depth):
        p = self.program
        terms = [expand(axis.positions, [axis], axes) for axis in axes] or [self.uniform()]
        if dtype == "bool":
            left = " + ".join([*terms[:-1], str(p.random.randint(-2, 9))])
            return Expression(f"({left} {p.pick(['>=', '>=', '<', '==', '>'])} {terms[-1]})", 1)
        text = f" {p.pick(['+', '-'])} ".join(terms)
        return convert(Expression(f"({text})", 4 * POSITION_BOUND), "i64", dtype)

    def constant(self, dtype, axes, depth):
        value = self.program.pick([True, False] if dtype == "bool" else [0, 1, 2, 3])
        return Expression(f"full({shape_text(axes)}, {value}, {dtype})", 3) if axes else None


def limited(expression, dtype, bound):
    """The expression, or something smaller that is made from it."""
    if expression.bound <= bound:
        return expression
    modulus = 7 if bound < 16 else 13
    if dtype in FLOATS and expression.bound < ANY:
        rest = f"({expression}.to(i32) % {modulus} - 3)"
    else:
        rest = f"({expression} % {modulus})"
    return Expression(f"{rest}.to({dtype})", modulus)


def convert(expression, source, dtype):
    if source == dtype:
        return expression
    if dtype == "bool":
        return Expression(f"{expression}.to(bool)", 1)
    if dtype in FLOATS:
        expression = limited(expression, source, 2**22 if dtype in ("f32", "f64") else 2**14)
        return Expression(
            f"{expression}.to({dtype})", expression.bound * (1 if dtype in ("f32", "f64") else 1.25)
        )
    wraps = (
        expression.bound > (7 if dtype in NIBBLES else 127) and dtype not in ("i32", "i64")
    ) or expression.bound >= 2**31
    negative_wraps = dtype.startswith("u") and source not in FLOATS and source[0] == "i"
    return Expression(f"{expression}.to({dtype})", ANY if wraps or negative_wraps else expression.bound)
