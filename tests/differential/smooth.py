"""Well-conditioned f32 expressions like those of models, which reach the rules for dependent reductions.

Their values stay near 1 and nothing jumps, so rounding never adds up to the tolerance.
"""

from .program import Expression
from .reads import expand, limited

PRODUCTIONS = {
    "pointwise": 5,
    "combination": 5,
    "softmax": 3,
    "normalised": 2,
    "statistic": 4,
    "projection": 3,
}
PRODUCTIONS |= {"attention": 3, "running_sum": 0.5, "masked": 1}
LARGEST = 12


class Smooth:
    def __init__(self, exact, rounds_weights):
        self.exact, self.program = exact, exact.program
        self.rounds_weights = rounds_weights
        self.shared = []  # names and their axes; they are all bound in one block

    def value(self, axes, depth):
        p = self.program
        shared = [each for each in self.shared if each[1] == axes]
        if shared and p.chance(0.3):
            return p.pick(shared)[0]
        if depth <= 0 or len(axes) > 3:
            x = limited(self.exact.value("f32", axes, int(p.chance(0.2))), "f32", 16)
            return Expression(f"({x} * {1.7 / max(x.bound, 1):.3f})", 2)
        x = None
        while x is None:
            weights = PRODUCTIONS | {"attention": 30} if p.favours_products else PRODUCTIONS
            x = getattr(self, p.weighted(weights))(axes, depth)
        if x.bound > LARGEST:
            x = Expression(f"tanh({x} * {1 / x.bound:.4f})", 1)
        return self.named(x, axes) if len(x.text) > 60 else x

    def named(self, x, axes):
        name = self.program.bind(x, "f32", axes, shared=False)
        self.shared.append((name, axes))
        return name

    def whole_place(self, axes):
        places = [place for place, axis in enumerate(axes) if axis.fixed and not axis.is_span]
        return self.program.pick(places) if places else None

    def longer(self, axes, room=None):
        p = self.program
        return p.whole(p.dimension(room or p.room(axes), unlike=[axis.length for axis in axes]))

    def pointwise(self, axes, depth):
        x = self.named(self.value(axes, depth - 1), axes)
        forms = ["tanh({0})", "sigmoid({0})", "erf({0})", "sin({0})", "cos({0})", "({0} * sigmoid({0}))"]
        forms += [
            "maximum({0}, 0)",
            "log1p({0} * {0})",
            "rsqrt(1 + {0} * {0})",
            "exp(-abs({0}))",
            "exp2(-{0} * {0})",
        ]
        return Expression(self.program.pick(forms).format(x), x.bound + 1)

    def combination(self, axes, depth):
        p = self.program
        own_axes = tuple(axis for axis in axes if p.chance(0.7))
        a, b = self.value(axes, depth - 1), self.value(own_axes, depth - 1)
        other = expand(b.text, own_axes, axes)
        form = p.pick(["({} + {})", "({} - {})", "({} * {})", "({} / (2 + abs({})))"])
        return Expression(form.format(a, other), a.bound * b.bound if "*" in form else a.bound + b.bound)

    def masked(self, axes, depth):
        x = self.value(axes, depth - 1)
        return Expression(f"where({self.exact.operand('bool', axes, 1)}, {x}, 0.5)", x.bound + 0.5)

    def exponentials(self, axes, place, depth, scores=None):
        """exp(x - max(x)) and the max. A mask leaves the first or the last of each row."""
        p = self.program
        x = scores or self.value(axes, depth - 1)
        if p.chance(0.4):
            keys = expand(axes[place].positions, [axes[place]], axes)
            others = [
                axis
                for axis in axes
                if (axis != axes[place] and axis.length == axis.dimension) or not axis.fixed
            ]
            query = expand(others[-1].positions, others[-1:], axes) if others else "3"
            last = f"({keys} == {expand(axes[place].positions, [], axes)}[{axes[place].length} - 1])"
            shift = p.random.randint(0, 70)
            mask = p.pick(
                [
                    f"({query} + {shift} >= {keys})",
                    f"({query} < {keys})",
                    f"(abs({query} - {keys}) < {shift})",
                ]
            )
            is_causal = ">=" in mask and axes[place].length == axes[place].dimension
            x = Expression(f"where({mask if is_causal else f'{mask} | {last}'}, {x}, -inf)", x.bound)
        x = p.bind(x, "f32", axes, shared=False)
        top = p.bind(Expression(f"max({x}, axis={place}, keepdims=True)", x.bound), "f32", (), shared=False)
        return p.bind(Expression(f"exp({x} - {top})", 1), "f32", axes, shared=False), top

    def softmax(self, axes, depth):
        if (place := self.whole_place(axes)) is None:
            return None
        e, _ = self.exponentials(axes, place, depth)
        scale = min(axes[place].most, 8)
        return Expression(f"({e} / sum({e}, axis={place}, keepdims=True) * {scale})", scale)

    def normalised(self, axes, depth):
        if (place := self.whole_place(axes)) is None:
            return None
        x, along = self.named(self.value(axes, depth - 1), axes), f"axis={place}, keepdims=True"
        forms = [
            f"(({x} - mean({x}, {along})) * rsqrt(var({x}, {along}) + 1))",
            f"({x} * rsqrt(mean({x} * {x}, {along}) + 1))",
            f"(({x} - mean({x}, {along})) / sqrt(mean(({x} - mean({x}, {along})) ** 2, {along}) + 1))",
            f"({x} / (max(abs({x}), {along}) + 1))",
        ]
        return Expression(self.program.pick(forms), 2 * x.bound)

    def statistic(self, axes, depth):
        p = self.program
        place = p.pick([len(axes), p.random.randint(0, len(axes))])
        longer = (*axes[:place], self.longer(axes), *axes[place:])
        if p.chance(0.3):
            e, top = self.exponentials(longer, place, depth)
            return Expression(f"(log(sum({e}, axis={place})) + {top}[{':, ' * place}0])", top.bound + 11)
        x, kind = self.value(longer, depth - 1), p.pick(["mean", "mean", "var", "max", "min"])
        return Expression(f"{kind}({x}, axis={place})", x.bound**2 + 1 if kind == "var" else x.bound)

    def scores(self, axes, depth):
        inner = self.longer(axes, self.program.room_for_terms(axes))
        a, b = self.value((*axes[:-1], inner), depth - 1), self.value((inner, axes[-1]), depth - 2)
        if self.rounds_weights and depth <= 1:  # leaves are exact, so they round alike everywhere
            a, b = (Expression(f"{side}.to(f16)", side.bound) for side in (a, b))
        return Expression(f"({a} @ {b} * rsqrt({inner.length}) * {1 / max(a.bound * b.bound, 1):.4f})", 4)

    def projection(self, axes, depth):
        return self.scores(axes, depth) if len(axes) > 1 else None

    def attention(self, axes, depth):
        p = self.program
        if len(axes) < 2:
            return None
        keys = self.longer(axes, p.room_for_terms(axes))
        weight_axes = (*axes[:-1], keys)
        scores = self.scores(weight_axes, 1) if p.chance(0.7) else None
        e, _ = self.exponentials(weight_axes, len(axes) - 1, depth, scores)
        v, total = self.value((keys, axes[-1]), 0), f"sum({e}, axis=-1, keepdims=True)"
        to = ".to(f16)" if self.rounds_weights else ""
        return Expression(
            p.pick([f"(({e} / {total}){to} @ {v}{to})", f"({e}{to} @ {v}{to} / {total})"]), v.bound
        )

    def running_sum(self, axes, depth):
        if (place := self.whole_place(axes)) is None:
            return None
        x = self.value(axes, depth - 1)
        return Expression(f"(cumsum({x}, axis={place}) / {axes[place].length})", x.bound)
