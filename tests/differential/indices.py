"""Arithmetic on positions, which the prover reasons about. One value serves as index, mask and data."""

from .exact import Exact
from .program import ANY, HUGE, Expression, shape_text
from .reads import convert, expand, stretch

CONSTANTS = [1, 1, 2, 2, 3, 4, 5, 8, 16, 32, 64, -1, -2, -7]
FORMS = {"({} + {})": 5, "({} - {})": 3, "({1} - {0})": 2, "({} * {})": 3, "({} // {})": 4, "({} % {})": 4}
FORMS |= {"cdiv({}, {})": 1, "minimum({}, {})": 2, "maximum({}, {})": 2, "abs({} - {})": 1, "({} & {})": 1}
FORMS |= {"({} ^ {})": 0.5, "({} | {})": 0.3, "({} >> {})": 0.7, "({} << {})": 0.5, "clip({}, 0, {})": 1}
FORMS |= {"({}.to(i32) + {}).to(i64)": 0.7, "({} + {}).to(u8).to(i64)": 0.3, "({} - {}).to(u32).to(i64)": 0.3}
SCALAR_FORMS = ["({} + {})", "({} - {})", "({} * {})", "({} // {})", "({} % {})", "cdiv({}, {})"]
SCALAR_FORMS += ["min({}, {})", "max({}, {})", "({1} - {0})"]


class Indices(Exact):
    def __init__(self, program):
        super().__init__(program)
        program.has_huge_scalars = program.chance(0.3)

    def uniform(self):
        p, text = self.program, super().uniform()
        for _ in range(p.pick([0, 0, 1, 1, 2, 3])):
            other = p.pick([f"({p.pick(CONSTANTS)})"] * 3 + [*p.dimensions, super().uniform()][-2:])
            text = p.pick(SCALAR_FORMS).format(text, other)
        return text

    def scalar(self, axes):
        p = self.program
        dimension = p.pick([axis.dimension for axis in axes] * 2 + list(p.dimensions))
        forms = {f"({p.pick(CONSTANTS)})": 8, dimension: 4, f"({dimension} - 1)": 1, f"({dimension} // 2)": 1}
        return self.uniform() if p.chance(0.15) else p.weighted(forms)

    def integer(self, axes, depth):
        """An i64 tile with all of `axes`, of which there is at least one."""
        p = self.program
        earlier = [each.name for each in p.tiles if each.axes == axes and each.dtype == "i64"]
        if earlier and p.chance(0.35):
            return p.pick(earlier)
        if len(axes) == 1 and depth <= 0:
            return axes[0].positions
        if len(axes) > 1 and (depth <= 0 or p.chance(0.5)):
            left, right = (
                expand(self.integer(part, depth - 1), part, axes) for part in (axes[:-1], axes[-1:])
            )
            text = p.weighted(FORMS | {"({} + {})": 25}).format(left, right)
        elif p.chance(0.08):
            text = f"where({self.test(axes, depth)}, {self.integer(axes, depth - 1)}, {self.scalar(axes)})"
        elif p.chance(0.1 * p.has_huge_scalars):
            text = f"({self.integer(axes, depth - 1)} {p.pick('+-*')} ({p.pick(HUGE)}))"
        else:
            other = self.integer(axes, depth - 2) if p.chance(0.2) else self.scalar(axes)
            text = p.weighted(FORMS).format(self.integer(axes, depth - 1), other)
        return p.bind(Expression(text, ANY), "i64", axes).text if p.chance(0.5) else text

    def test(self, axes, depth):
        p = self.program
        other = self.integer(axes, depth - 1) if p.chance(0.3) else self.scalar(axes)
        return f"({self.integer(axes, depth - 1)} {p.pick(['<', '<', '<=', '>', '>=', '==', '!='])} {other})"

    def vector_index(self, axis, dimension, depth):
        if self.program.chance(0.4):
            return super().vector_index(axis, dimension, depth)
        return self.integer((axis,), self.program.pick([1, 2, 3]))

    def positions(self, dtype, axes, depth):
        p = self.program
        own = tuple(axis for axis in axes if p.chance(0.7))
        if not own:
            return super().positions(dtype, axes, depth)
        if dtype == "bool":
            return Expression(stretch(self.test(own, 3), own, axes), 1)
        return convert(Expression(stretch(self.integer(own, 3), own, axes), ANY), "i64", dtype)

    def picked(self, dtype, axes, depth):
        """A tile's own elements, along one axis or at any points."""
        p = self.program
        x, place = self.value(dtype, axes, depth), self.fixed_place(axes)
        if place is None:
            return x
        if all(axis.fixed for axis in axes) and p.chance(0.3):
            return Expression(f"{x}.at[{', '.join(self.integer(axes, 2) for _ in axes)}]", x.bound)
        return Expression(f"{x}[{':, ' * place}{self.integer(axes[place : place + 1], 2)}]", x.bound)

    def masked_terms(self, dtype, axes, depth):
        """Whose largest or sum is wanted. A compiler may skip ranges of the last axis that the mask drops."""
        own = (*(axis for axis in axes[:-1] if self.program.chance(0.8)), axes[-1])
        kept = expand(self.test(own, self.program.pick([1, 1, 2])), own, axes)
        return f"where({kept}, {self.load(dtype, axes, depth)}.to(i32) % 8, 0)"

    def masked_total(self, dtype, axes, depth):
        p = self.program
        inner, kind = self.new_axis(axes), p.pick(["sum", "sum", "max"])
        if not p.in_grid or inner.length != inner.dimension:
            text = f"{kind}({self.masked_terms(dtype, (*axes, inner), depth)}, axis=-1)"
            return convert(Expression(text, ANY), "i32", dtype)
        total, name, size = p.fresh("t"), p.fresh("k"), p.pick([None, None, 4, 16, 24, 64])
        low, high = (
            p.pick(["0", f"{self.uniform()} % 20"]),
            p.pick([inner.length, f"{self.uniform()} % 70 + 2"]),
        )
        p.emit(f"{total} = zeros({shape_text(axes)}, i32)")
        with p.block(f"for {name} in tiles({low}, {high}{f', size={size}' if size else ''}):"):
            terms = self.masked_terms(dtype, (*axes, p.span(name, inner.dimension, size)), depth)
            p.emit(
                f"{total} = {total} + sum({terms}, axis=-1)"
                if kind == "sum"
                else f"{total} = maximum({total}, max({terms}, axis=-1))"
            )
        return convert(Expression(total, ANY), "i32", dtype)

    def layer(self, dtype, axes):
        p = self.program
        terms = []
        for _ in range(p.pick([1, 2, 2, 3])):
            x = p.pick([self.load, self.load, self.picked, self.positions, self.value, self.masked_total])(
                dtype, axes, p.pick([0, 1])
            )
            if p.chance(0.4):
                x = Expression(f"where({self.positions('bool', axes, 1)}, {x}, 2)", x.bound + 2)
            terms.append(p.bind(x, dtype, axes))
        text = " + ".join(f"{term} % 64 * {3**place}" for place, term in enumerate(terms))
        return Expression(f"({text}).to({dtype})", 13 * 64)
