"""Chains of reshapes, slices, joins and other views, with a little arithmetic between them."""

import math
from dataclasses import dataclass

from .batches import alone_or_batched
from .program import ANY, Name

LENGTHS = [1, 2, 2, 3, 4, 4, 5, 8, 16, 17, 32, 64, 100]
MAX_RANK, MAX_ELEMENTS = 5, 60_000


@dataclass(frozen=True)
class Factor:
    text: str
    length: int


def spelled(axis):
    return " * ".join(f"({factor.text})" for factor in axis) or "1"


def length_of(axis):
    return math.prod(factor.length for factor in axis)


class Views:
    """A shape is a list of axes, and an axis a tuple of the factors of its length. Each step gives the text
    and the shape of a new value, or None if it does not apply."""

    def __init__(self, program):
        self.p = program
        self.dtype = program.pick(["i32", "i32", "f32", "f32", "bf16", "u8", "i64"])
        self.values = []

    def reshape(self, x, shape, place):
        factors, axes = [factor for axis in shape for factor in axis], [()]
        if self.p.chance(0.15):
            self.p.random.shuffle(factors)
        for factor in factors:
            axes += [()] * (len(axes) < MAX_RANK - 1 and self.p.chance(0.5 if axes[-1] else 0.1))
            axes[-1] += (factor,)
        return f"reshape({x}, ({''.join(f'{spelled(axis)}, ' for axis in axes)}))", axes

    def permute(self, x, shape, place):
        order = self.p.random.sample(range(len(shape)), len(shape))
        return f"permute({x}, {tuple(order)})", [shape[each] for each in order]

    def slice(self, x, shape, place):
        p, whole = self.p, Factor(spelled(shape[place]), length_of(shape[place]))
        start, step = p.pick([0, 0, 1, 3]), p.pick([1, 1, 2, 3])
        lengths = [whole, Factor(f"cdiv({whole.text}, 2)", -(-whole.length // 2)), Factor("4", 4)]
        length = p.pick([*lengths, *shape[place], Factor(f"{whole.text} + 2", whole.length + 2)])
        index = f"{start} : {start} + {step} * ({length.text}) : {step}"
        return f"{x}[{':, ' * place}{index}]", [*shape[:place], (length,), *shape[place + 1 :]]

    def pick(self, x, shape, place):
        index = self.p.pick(["0", f"{spelled(shape[place])} - 1", f"{spelled(shape[place])} // 2"])
        return len(shape) > 1 and (f"{x}[{':, ' * place}{index}]", shape[:place] + shape[place + 1 :])

    def flip(self, x, shape, place):
        return f"flip({x}, axis={place})", shape

    def like(self, shape):
        return self.p.pick([name for name, own in self.values if own == shape])

    def concat(self, x, shape, place):
        other, other_shape = self.p.pick([(self.like(shape), shape), self.slice(x, shape, place)])
        a, b = shape[place], other_shape[place]
        axis = (Factor(f"{spelled(a)} + {spelled(b)}", length_of(a) + length_of(b)),)
        axis = (Factor("2", 2), *a) if a == b else axis
        return f"concat([{x}, {other}], axis={place})", [*shape[:place], axis, *shape[place + 1 :]]

    def stack(self, x, shape, place):
        place += self.p.chance(0.5)
        text = f"stack([{self.like(shape)}, ({x} + 1).to({self.dtype})], axis={place})"
        return text, [*shape[:place], (Factor("2", 2),), *shape[place:]]

    def repeat(self, x, shape, place):
        count = self.p.pick([2, 3, 8])
        longer = [*shape[: place + 1], (Factor(str(count), count),), *shape[place + 1 :]]
        return f"broadcast_to({x}[{':, ' * (place + 1)}None], ({', '.join(map(spelled, longer))}))", longer

    def bits(self, x, shape, place):
        if self.dtype != "i32":
            return None
        part, count = self.p.pick([("u8", 4), ("i16", 2), ("u4", 8)])
        return f"bitcast({x} * 40503, {part}).to(i32)", [*shape[:-1], (*shape[-1], Factor(str(count), count))]

    def top(self, x, shape, place):
        count = self.p.pick([1, 2, 5])
        text = f"(topk({x}, {count}, axis={place})[1] % 100).to({self.dtype})"
        return text, [*shape[:place], (Factor(str(count), count),), *shape[place + 1 :]]

    def mix(self, x, shape, place):
        forms = [f"{x} * 3 + {self.like(shape)}"] * 4
        forms += [f"cumsum({x}, axis={place})", f"{x} + max({x}, axis={place}, keepdims=True)"]
        return f"(({self.p.pick(forms)}) % 101).to({self.dtype})", shape

    def total(self, x, shape, place):
        text = f"(sum({x}, axis={place}) % 101).to({self.dtype})"
        return len(shape) > 1 and (text, shape[:place] + shape[place + 1 :])

    def product(self, x, shape, place):
        p, letters = self.p, "abcde"[: len(shape)]
        if self.dtype not in ("f32", "bf16", "i32"):
            return None
        summed = sorted({place, p.pick([place, len(shape) - 1])})
        batch = [each for each in range(len(shape)) if each not in summed and p.chance(0.2)]
        columns = p.new_dimension([1, 3, 16, 40, 64])
        right = {letters[each]: spelled(shape[each]) for each in batch + summed} | {"z": columns}
        order = p.pick([list(right), p.random.sample(list(right), len(right))])
        weights = p.small_numbers(self.dtype, [right[each] for each in order], -1, 2)
        kept = [each for each in range(len(shape)) if each not in summed]
        equation = f"{letters},{''.join(order)}->{''.join(letters[each] for each in kept)}z"
        text = f'(einsum("{equation}", {x}, {weights}) % 101).to({self.dtype})'
        return text, [*(shape[each] for each in kept), (Factor(columns, p.dimensions[columns]),)]

    def steps(self, x, dimensions):
        p = self.p
        self.values.append((x, [(Factor(name, p.dimensions[name]),) for name in dimensions]))
        steps = {self.reshape: 5, self.permute: 4, self.slice: 3, self.pick: 1, self.flip: 1, self.concat: 2}
        steps |= {self.stack: 1, self.repeat: 1, self.bits: 1, self.top: 0.4, self.mix: 4, self.total: 1.5}
        steps |= {self.product: 2.5}
        for _ in range(p.pick([2, 3, 4, 5, 6, 8])):
            x, shape = self.values[-1]
            made = p.weighted(steps)(x, shape, p.random.randrange(len(shape)))
            if made and len(made[1]) <= MAX_RANK and math.prod(map(length_of, made[1])) <= MAX_ELEMENTS:
                self.values.append((p.fresh("y"), made[1]))
                p.emit(f"{self.values[-1][0]} = {made[0]}")
        results = [Name(x, self.dtype, tuple(map(spelled, shape)), ANY) for x, shape in self.values]
        p.side_results += [each for each in results[1:-1] if not p.in_grid and p.chance(0.1)]
        name = p.fresh("y")
        p.emit(f"{name} = {results[-1].name}")
        return Name(name, self.dtype, results[-1].axes, ANY)


def views(p):
    """Emits a chain, and gives its result."""
    dimensions = [p.new_dimension(LENGTHS[: 13 - 2 * place]) for place in range(p.pick([1, 2, 3, 3, 4]))]
    p.random.shuffle(dimensions)
    chain = Views(p)
    return alone_or_batched(p, chain.dtype, dimensions, 101, lambda x: chain.steps(x, dimensions))
