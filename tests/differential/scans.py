"""Scans whose results go more or less straight to a store."""

from .exact import EXACT_LIMIT, Exact
from .program import ANY, FLOATS, Expression


class Scans(Exact):
    def layer(self, dtype, axes):
        p = self.program
        earlier = [each for each in p.tiles if each.axes == axes and each.dtype == dtype]
        if earlier and p.chance(0.5):
            return Expression(earlier[-1].name, earlier[-1].bound)
        x = p.bind(self.running(dtype, axes), dtype, axes)
        other = p.pick([None, None, self.running, self.addend, self.addend])
        if not other:
            return x
        y = other(dtype, axes)
        return Expression(p.pick([f"({x} + {y})", f"maximum({y}, {x})"]), x.bound + y.bound)

    def addend(self, dtype, axes):
        return self.operand(dtype, axes, 1)

    def running(self, dtype, axes):
        p = self.program
        place = len(axes) - 1 if axes and axes[-1].fixed and p.chance(0.85) else self.fixed_place(axes)
        if place is None:
            return self.bounded(dtype, axes, 1, EXACT_LIMIT)
        terms = max(axes[place].most, 1)
        x = self.bounded(dtype, axes, p.pick([0, 0, 1, 1, 2]), EXACT_LIMIT // terms)
        options = f"axis={place}, reverse={p.chance(0.1)}"
        if p.chance(0.8):
            return Expression(f"cumsum({x}, {options})", x.bound * terms)
        if dtype in FLOATS:
            return Expression(f"cumprod(where({x} > 0, 1, -1).to({dtype}), {options})", 1)
        return Expression(f"cumprod({x} | 1, {options})", ANY)
