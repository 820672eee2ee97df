"""Convolutions as formulas, with their axes in any order."""

import math

from .program import ANY, FLOATS, Name

TYPES = {"f32": "f32", "bf16": "f32", "f16": "f32", "i8": "i32", "f64": "f64"}
SIDES = {1: [1, 9, 64, 130, 700], 2: [1, 4, 7, 12, 17, 30], 3: [2, 4, 5, 9]}
REPACKED_WORK = 2**24  # multiply-adds from which a channels-first operand is copied


def ordered(p, usual, others):
    return p.pick([usual, usual, *others, p.random.sample(usual, len(usual))])


def slide(p, side, window):
    """The length of the result along one side, and the input's place under each (position, tap)."""
    stride, pad, dilation = p.pick([1, 1, 1, 2, 3]), p.pick([0, 0, 1, 1, 2]), p.pick([1, 1, 1, 2])
    length = f"({side} + {2 * pad - 1} - {dilation} * ({window} - 1)) // {stride} + 1"
    length = side if p.chance(0.25) else length
    sign = p.pick("++++-")
    return length, f"arange({length})[:, None] * {stride} {sign} arange({window}) * {dilation} - {pad}"


def convolution(p):
    """Emits one, and gives its result."""
    operand = p.pick(["f32", "bf16", *TYPES])
    rank, is_large = p.pick([1, 2, 2, 2, 3]), p.chance(0.15)
    sides, taps, groups = list("hwd"[:rank]), list("rst"[:rank]), ["g"] * p.chance(0.2)
    choices = {"b": [1, 2, 3], "g": [1, 2, 3], "c": [1, 2, 3, 5, 8, 16, 17, 40], "f": [1, 3, 16, 20, 70]}
    choices |= {"c": [3, 16, 33, 64], "f": [64, 72]} if is_large else {}
    choices |= {side: SIDES[rank][-2 if is_large else 0 :] for side in sides}
    choices |= {tap: [3, 4] if is_large else [1, 2, 3, 3, 5] for tap in taps}
    lengths = {letter: p.new_dimension(choices[letter]) for letter in ["b", "c", "f", *groups, *sides, *taps]}
    if is_large:
        p.dimensions[lengths["b"]] += math.ceil(1.5 * REPACKED_WORK / max(p.size(lengths.values()), 2**19))

    image = ordered(p, ["b", *sides, *groups, "c"], [["b", *groups, "c", *sides]] * 2)
    filters = ordered(p, [*taps, "c", *groups, "f"], [[*groups, "f", "c", *taps], [*groups, "f", *taps, "c"]])
    result = ordered(p, ["b", *sides, *groups, "f"], [["b", *groups, "f", *sides]] * 2)
    x, w = (p.tensor_parameter(operand, [lengths[each] for each in axes]).name for axes in (image, filters))
    indices, window_axes = {}, {}
    for side, tap in zip(sides, taps, strict=True):
        lengths[side], indices[side] = slide(p, lengths[side], lengths[tap])
        window_axes[side] = side + tap
    x = p.pick([x, x, x, x, f"maximum({x}, 1).to({operand})"])
    windows = f"{x}[{', '.join(indices.get(letter, ':') for letter in image)}]"
    windows = f"load({windows}, fill=1)" if p.chance(0.1) else windows
    equation = (
        f"{''.join(window_axes.get(each, each) for each in image)},{''.join(filters)}->{''.join(result)}"
    )
    text, dtype = f'einsum("{equation}", {windows}, {w})', TYPES[operand]

    shape = [lengths[letter] for letter in result]
    if p.chance(0.4):
        bias = p.tensor_parameter("i8", [lengths["f"]]).name
        text = f"maximum({text} + {bias}[{', '.join(':' if each == 'f' else 'None' for each in result)}], 0)"
    if p.chance(0.15):
        place = p.random.randrange(len(shape))
        text = f"sum({text} % 5, axis={place})"
        del shape[place]
    name = p.fresh("y")
    p.emit(f"{name} = {text}")
    return Name(name, dtype, tuple(shape), 2**23 if dtype in FLOATS else ANY)
