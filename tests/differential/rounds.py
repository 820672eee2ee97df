"""Products that are added up over nests of short loops, and what may stand in their way."""

import contextlib

from .exact import EXACT_LIMIT, Exact
from .program import ANY, FLOATS, Expression, shape_text
from .reads import expand, limited

OPERANDS = {"f32": ["f32", "f32", "bf16", "bf16", "bf16", "f16"], "i32": ["i8", "i8", "u8", "i16", "i32"]}
DEPTHS = [1, 3, 8, 16, 17, 33, 64, 67, 130, 700, 2100]
FACTOR_BOUND = 13
MOST_TERMS = 3000  # of one product, over all its rounds


class Rounds(Exact):
    def layer(self, dtype, axes):
        p = self.program
        if len(axes) != 2:
            return self.value(dtype, axes, 1)
        if p.chance(0.7) and (x := self.use_of_tile(dtype, axes)):
            return x
        total = p.bind(self.nest(dtype, axes), dtype, axes)
        return total if p.chance(0.4) else self.use_of_tile(dtype, axes)

    def use_of_tile(self, dtype, axes):
        p = self.program
        tiles = [each for each in p.tiles if each.axes == axes and each.dtype == dtype]
        if not tiles:
            return None
        x = p.pick(tiles[-2:])
        other = self.operand(dtype, axes, 0, 100)
        forms = [f"maximum({x.name}, {other})", f"({x.name} + {other})", f"({x.name} % 7)", x.name]
        if axes[1].fixed:
            forms += [f"flip({x.name}, axis=1)", f"cumsum(sign({x.name}), axis=1)"]
            forms += [f"({x.name} - max({x.name}, axis=1, keepdims=True))"]
        return Expression(p.pick(forms), 2 * EXACT_LIMIT if dtype in FLOATS else ANY)

    def tap_loop(self, trips):
        """Of about that many trips."""
        p = self.program
        name, dimension = p.fresh("r"), p.dimension(trips, lengths=[1, 2, 3, 3, 5, 7, 9, 40, 70])
        ranges = {f"range({dimension})": 10, f"range({max(p.dimensions[dimension], 1)})": 3}
        ranges |= {f"range({dimension} - 1, -1, -1)": 1, f"range(1, {dimension}, 2)": 1}
        ranges |= {f"range({self.uniform()} % 3 + {p.pick([0, 1, 1])})": 1.5}
        return f"for {name} in {p.weighted(ranges)}:", name, dimension

    def depth_loop(self, stack, axes, most):
        p = self.program
        name, dimension = p.fresh("k"), p.dimension(most, [axis.dimension for axis in axes], DEPTHS)
        size = p.pick([8, 16, 17, 24, 32, 33, 40, 64, 128])
        form = p.weighted({"picked": 3, "sized": 4, "window": 2, "whole": 2})
        if form == "whole":
            return p.whole(dimension)
        if form == "window":
            stack.enter_context(p.block(f"for {name} in range({p.pick([0, 0, -3])}, {dimension}, {size}):"))
            return p.window(name, size, dimension)
        limit = p.pick([dimension] * 5 + [f"1, {dimension}", f"{dimension} + 2"])
        stack.enter_context(p.block(f"for {name} in tiles({limit}{f', size={size}' * (form == 'sized')}):"))
        return p.span(name, dimension, size if form == "sized" else None)

    def tapped(self, dtype, outer, inner, taps, is_left):
        """One side of a product, which moves with the taps."""
        p = self.program
        axes = (outer, inner) if is_left else (inner, outer)
        if p.chance(0.15):
            return self.factor(dtype, axes, inner, 1, FACTOR_BOUND)
        index, leading = outer.index, []
        for name, dimension in taps:
            if is_left and p.chance(0.6):
                index = f"{outer.positions if index == outer.index else index} {p.pick('+-')} {name}"
            elif p.chance(0.8) and p.size([outer.dimension, inner.dimension, dimension]) < p.most_elements:
                leading = [(name, dimension)]
        if is_left and p.chance(0.2):
            index = f"{self.load('i32', (outer,), 0)} % ({outer.dimension} + 1)"
        indices = {outer: index, inner: inner.index}
        stored = axes[::-1] if p.chance(0.3) else axes
        dimensions = [dimension for _, dimension in leading] + [axis.dimension for axis in stored]
        tensor = self.tensor_for(dtype, dimensions)
        text = (
            f"{tensor.name}[{', '.join([name for name, _ in leading] + [indices[axis] for axis in stored])}]"
        )
        if p.chance(0.15):
            mask = expand(f"({outer.positions} % 3 != {self.uniform()})", (outer,), stored)
            text = f"load({text}, fill={p.pick([0, 0, 1])}, where={mask})"
        x = Expression(expand(text, stored, axes), tensor.bound)
        return limited(x, dtype, FACTOR_BOUND) if dtype in FLOATS else x

    def signs(self, dtype, axes):
        own_axes = self.program.pick([axes, axes[:1], axes[1:]])
        return expand(f"sign({self.load(dtype, own_axes, 0)})", own_axes, axes)

    def disturb(self, total, dtype, axes):
        """A statement that keeps rounds from waiting, or the sums from going straight to their store."""
        p = self.program
        form = p.pick(["leave", "scale", "add", "read"])
        if form == "leave":
            with p.block(f"if {self.condition(1)}:"):
                p.emit(p.pick(["break", "continue"]))
        elif form == "scale":
            p.emit(f"{total} *= {self.signs(dtype, axes)}")
        elif form == "add":
            p.emit(f"{total} += {self.signs(dtype, axes)}")
        else:
            p.emit(f"{total} = maximum({total}, -50)")

    def nest(self, dtype, axes):
        p = self.program
        rows, columns = axes
        operand = p.pick(OPERANDS.get(dtype, [dtype]))
        starts = [Expression(f"full({shape_text(axes)}, {value}, {dtype})", 2) for value in (0, 0, 0, 2)]
        totals = [
            p.bind(p.pick(starts) if p.chance(0.7) else self.bounded(dtype, axes, 0, 100), dtype, axes, False)
            for _ in range(p.pick([1] * 7 + [2]))
        ]
        with contextlib.ExitStack() as stack:
            taps, room, inner, left = [], MOST_TERMS, None, None
            tap_count = p.pick([0, 1, 1, 2, 2])
            depth_place = p.pick([tap_count, tap_count, p.random.randint(0, tap_count)])
            for place in range(tap_count + 1):
                if place == depth_place:
                    inner = self.depth_loop(stack, axes, room)
                    room //= max(p.dimensions[inner.dimension], inner.most, 1)
                    if p.chance(0.4):
                        left = p.bind(self.tapped(operand, rows, inner, taps, True), operand, (rows, inner))
                    continue
                header, name, dimension = self.tap_loop(max(room // (8 if inner is None else 1), 1))
                stack.enter_context(p.block(header))
                p.scalars.append(name)
                taps.append((name, dimension))
                room = max(room // max(p.dimensions[dimension], 3), 1)
                if (not inner or inner.fixed) and p.chance(0.08):
                    self.disturb(totals[0], dtype, axes)
            for total in totals + totals[:1] * p.chance(0.08):
                a = left if left and p.chance(0.8) else self.tapped(operand, rows, inner, taps, True)
                left = p.bind(a, operand, (rows, inner)) if len(totals) > 1 else None
                scale = f" * {self.signs(dtype, axes)}" if inner.fixed and p.chance(0.15) else ""
                p.emit(
                    f"{total} = {total}{scale} + {a} @ {self.tapped(operand, columns, inner, taps, False)}"
                )
        text = " - ".join(total.text for total in totals)
        return Expression(f"({text})", EXACT_LIMIT if dtype in FLOATS else ANY)
