"""Stencils whose taps overlap: in a grid's loops, written out, in loops outside a grid, or as a formula."""

import contextlib

from .program import Name

WIDE_TYPES = {"f32": "f32", "bf16": "f32", "f16": "f32", "f64": "f64", "i8": "i32", "u8": "i32", "i64": "i64"}
SIDES = [1, 2, 3, 5, 8, 14, 17, 28, 33, 70, 130]
MOST_SUM = 2**16


def read(p, x, indices):
    place = f"{x}[{', '.join(indices)}]"
    return f"load({place}, fill={p.pick([1, 7])})" if p.chance(0.3) else place


def position(p, start, tap):
    """Where `tap` reaches from the outputs at `start`."""
    stride, step = p.pick([1, 1, 1, 1, 2, 3, -1]), p.pick([1, 1, 1, 2, -1])
    shift = p.scalar_parameter() if p.chance(0.15) else p.pick([0, -1, -1, -3, 2, 20])
    return f"{start} * {stride} + {tap} * {step} + {shift}"


def add_taps(p, x, w, batch, starts, shape, dtype, keyword):
    """Emits loops that leave the result in `total`."""
    taps = [p.fresh("i") for _ in starts]
    # Two vectors of one length would be ambiguous as indices, so each takes an axis of its own.
    indices = [
        f"({position(p, start, tap)})[:{', None' * (len(starts) - 1 - axis)}]"
        for axis, (start, tap) in enumerate(zip(starts, taps, strict=True))
    ]
    term = read(p, f"{x}.at", [*batch, *indices])
    term = f"{term} * {w}[{' + '.join(taps)}]" if p.chance(0.6) else f"{term}.to({WIDE_TYPES[dtype]})"
    p.emit(f"total = zeros(({', '.join(shape)},), {WIDE_TYPES[dtype]})")
    with contextlib.ExitStack() as loops:
        for tap in taps:
            count = p.pick(
                ["1", "2", "3", "3", "5", p.new_dimension([1, 3, 4, 7] + [9, 20] * (tap == taps[0]))]
            )
            loops.enter_context(p.block(f"for {tap} in {keyword}({p.pick(['', '', '1, 1 + '])}{count}):"))
        p.emit(p.pick([f"total += {term}"] * 3 + [f"total = maximum(total, {term})"]))


def in_grid(p, x, w, sides, dtype, name):
    batch, spans = p.fresh("b"), [p.fresh("m") for _ in sides]
    axes = [f"tiles({side}{p.pick(['', '', '', ', size=8', ', size=24'])})" for side in sides]
    p.emit(f"{name} = empty(({', '.join((x.axes[0], *sides))},), {WIDE_TYPES[dtype]})")
    with p.block(f"for {batch}, {', '.join(spans)} in grid({x.axes[0]}, {', '.join(axes)}):"):
        add_taps(p, x.name, w, [batch], spans, spans, dtype, p.pick(["range", "range", "unroll"]))
        p.emit(f"{name}[{batch}, {', '.join(spans)}] = total")
    return (x.axes[0], *sides)


def outside_grid(p, x, w, sides, dtype, name):
    add_taps(p, x.name, w, ["0"], [f"arange({side})" for side in sides], sides, dtype, "range")
    p.emit(f"{name} = total")
    return tuple(sides)


def as_formula(p, x, w, sides, dtype, name):
    counts = [p.new_dimension([1, 2, 3, 5, 7] + [12, 40] * (len(sides) == 1)) for _ in sides]
    indices = [
        position(p, f"arange({side})[:, None]", f"arange({count})")
        for side, count in zip(sides, counts, strict=True)
    ]
    windows = f"{read(p, x.name, [':', *indices])} * {w}[0]"
    p.emit(f"{name} = {p.pick(['sum', 'max'])}({windows}, axis={tuple(range(2, 2 * len(sides) + 1, 2))})")
    return (x.axes[0], *sides)


def stencil(p):
    """Emits one, and gives its result."""
    dtype, rank = p.pick(["f32", "f32", *WIDE_TYPES]), p.pick([1, 2, 2, 2, 3])
    lengths = {1: [*SIDES, 600, 1500], 2: SIDES, 3: SIDES[:5]}[rank]
    sides = [p.new_dimension(lengths) for _ in range(rank)]
    dimensions = [
        p.new_dimension([1, 2]),
        *(side if p.chance(0.7) else p.new_dimension(lengths) for side in sides),
    ]
    x = Name(p.small_numbers(dtype, dimensions, 0, 9), dtype, tuple(dimensions), 9)
    w = p.small_numbers(dtype, [p.new_dimension([4, 30])], 0, 4)
    name = p.fresh("y")
    axes = p.pick([in_grid, in_grid, in_grid, outside_grid, as_formula])(p, x, w, sides, dtype, name)
    return Name(name, WIDE_TYPES[dtype], axes, MOST_SUM)
