"""Runs whole-tensor steps as they are, or on each member of a batch inside a grid."""

from dataclasses import replace


def alone_or_batched(p, dtype, dimensions, high, steps):
    """`steps` takes the name of a value with those dimensions, emits its work, and gives a Name."""
    batch = [p.new_dimension([1, 3])] * p.chance(0.35)
    x = p.small_numbers(dtype, batch + dimensions, 0, high)
    if dtype in ("f32", "bf16") and p.has_nans:
        rare = f"randint(0, {p.pick([5, 40, 1000])}, ({', '.join(batch + dimensions)},)) == 0"
        p.keywords[x] = f"where({rare}, {p.pick(['nan', 'nan', 'inf', '-inf'])}, {p.keywords[x]}.to(f32))"
    if not batch:
        return steps(x)
    name, member, before = p.fresh("y"), p.fresh("b"), len(p.lines)
    with p.block(f"for {member} in grid({batch[0]}):"):
        p.in_grid = True
        made = steps(f"{x}[{member}]")
        p.emit(f"{name}[{member}] = {made.name}")
        p.in_grid = False
    p.lines.insert(before, f"    {name} = empty(({', '.join((*batch, *made.axes))},), {made.dtype})")
    return replace(made, name=name, axes=(*batch, *made.axes))
