"""Chains of steps that each mix the elements along one axis, which fusion must cut or loop over."""

from .batches import alone_or_batched
from .program import LENGTHS, LONG_LENGTHS, Expression, Name

MODULUS = 251  # keeps every sum exact, and small whole numbers exact in bf16


def reduced(p, x, axis):
    return p.pick([f"{each}({x}, axis={axis}, keepdims=True)" for each in ("max", "min", "sum", "argmax")])


def gathered(x, shape, axis, positions):
    return f"{x}[{', '.join(positions if place == axis else ':' for place in range(len(shape)))}]"


def taken(x, shape, axis, places):
    def along(place):
        return f"arange({shape[place]})[:{', None' * (len(shape) - 1 - place)}]"

    return f"{x}.at[{', '.join(places if place == axis else along(place) for place in range(len(shape)))}]"


def step(p, x, earlier, shape, dtype):
    """A value of the same shape. `earlier` has that shape too."""
    axis = p.random.randrange(len(shape))
    length, order = shape[axis], f"axis={axis}, descending={p.chance(0.3)}"
    forms = {
        f"sort({x}, {order})": 3,
        f"argsort({x}, {order})": 1.5,
        f"cumsum({x}, axis={axis}, reverse={p.chance(0.2)})": 3,
        f"flip({x}, axis={axis})": 1,
        gathered(x, shape, axis, f"(arange({length}) * {p.pick([1, 3, 7])} + 2) % {length}"): 1.5,
        gathered(x, shape, axis, f"arange({length}) - {p.pick([1, 5])}"): 1,
        taken(earlier, shape, axis, f"argsort({x}, {order})"): 1.5,
        taken(x, shape, axis, f"{earlier}.to(i32) % {length}"): 1,
        f"{x} - {reduced(p, p.pick([x, earlier]), axis)}": 3,
        f"{x} * 3 + {earlier}": 2,
        f"where({x} > {earlier}, {x}, 1)": 1,
    }
    return f"(({p.weighted(forms)}) % {MODULUS}).to({dtype})"


def steps(p, x, shape, dtype):
    values = [x]
    for _ in range(p.pick([2, 2, 3, 3, 4, 6])):
        text = step(p, values[-1], p.pick(values), shape, dtype)
        values.append(p.bind(Expression(text, MODULUS), dtype, (), shared=False).text)
    name, places = p.fresh("y"), p.random.sample(range(len(shape)), len(shape))
    if len(shape) > 1 and p.chance(0.25):
        p.emit(f"{name} = max({values[-1]}, axis={places[0]}).to({dtype})")
        places = sorted(places[1:])
    else:
        places = places if p.chance(0.3) else sorted(places)
        p.emit(f"{name} = permute({values[-1]}, {tuple(places)})")
    return Name(name, dtype, tuple(shape[place] for place in places), MODULUS)


def chain(p):
    """Emits one, and gives its result."""
    dtype, shape = p.pick(["f32", "f32", "f32", "i32", "i64", "bf16", "u8"]), []
    p.has_nans = p.chance(0.3)
    for _ in range(p.pick([1, 2, 2, 2, 3])):
        room = max(p.most_elements // max(p.size(shape), 1), 2)
        shape.insert(p.random.randint(0, len(shape)), p.dimension(room, shape, LENGTHS + LONG_LENGTHS))
    return alone_or_batched(p, dtype, shape, MODULUS, lambda x: steps(p, x, shape, dtype))
