"""Reads and writes of a few matrices that overlap one another, whose order the passes must keep.

In a grid, an iteration touches only its own rows. No store has two writes to one place.
"""

import contextlib

from .program import ANY, LENGTHS, Expression, Name

MODULUS = 1021


class Effects:
    def __init__(self, program):
        self.p = p = program
        p.allows_empty = False
        self.dtype = p.pick(["i32", "i32", "f32", "f32", "i64", "f64"])
        self.height = p.new_dimension(LENGTHS[:18])
        self.width = p.new_dimension(LENGTHS[1:] + [1000] * 2)
        self.shape = (self.height, self.width)
        self.targets, self.source = [], self.tensor(inout=False)
        self.rows = None  # the index that the current grid gives
        self.lengths = [
            self.width,
            p.pick([self.width, f"{self.width} - 1", f"{self.width} // 2", "3", "16", None]),
        ]

    def tensor(self, inout):
        return self.p.small_numbers(self.dtype, self.shape, 0, MODULUS, inout)

    def add_target(self):
        p = self.p
        if p.chance(0.35):
            self.targets.append(self.tensor(inout=True))
            return
        name, creator = p.fresh("y"), p.pick(["zeros", "ones", "empty"])
        p.emit(f"{name} = {creator}(({self.height}, {self.width}), {self.dtype})")
        if creator == "empty":
            p.emit(f"{name}[...] = {self.value(self.width, p.pick([0, 1, 2]))}")
        self.targets.append(name)
        p.side_results += [Name(name, self.dtype, self.shape, ANY)] * p.pick([0, 1, 1, 1, 1, 2])

    def start(self):
        p = self.p
        return p.pick(["0", "0", "0", "1", "2", "8", f"{self.width} // 2", *p.scalars, *p.scalars])

    def columns(self, length):
        p, start = self.p, self.start()
        if length is None:
            return start
        if length in self.spans():
            return p.pick(
                [length, length, f"{length} + {start}", f"{length} - 1", f"{self.width} - 1 - {length}"]
            )
        return p.weighted(
            {
                f"{start} : {start} + {length}": 8,
                f"{start} : {start} + 2 * ({length}) : 2": 2,
                f"{self.width} - 1 - arange({length})": 1,
                f"arange({length}) - 1": 1,
                f"(arange({length}) + {start}) % ({length})": 1,
            }
        )

    def spans(self):
        return [each.name for each in self.p.tiles if each.dtype == "span"]

    def place(self, tensor, length):
        p = self.p
        free_rows = [":"] * 5 + [f"1 : 1 + {self.height}", f"{self.height} - 1 - arange({self.height})"]
        if length == self.width and p.chance(0.5):
            return f"{tensor}[{self.rows or '...'}]"
        return f"{tensor}[{self.rows or p.pick(free_rows)}, {self.columns(length)}]"

    def value(self, length, depth):
        p = self.p
        earlier = [each.name for each in p.tiles if each.axes == (self.rows, length)]
        if earlier and p.chance(0.35):
            return p.pick(earlier)
        if depth <= 0:
            return self.place(p.pick([self.source, *self.targets, *self.targets]), length)
        x, y = self.value(length, depth - 1), self.value(length, depth - 1)
        forms = {x: 4, f"{x} * 3 + {y}": 6, f"maximum({x}, {y}) + 1": 2, f"where({x} > {y}, {x}, 7)": 1}
        if length:
            forms |= {f"cumsum({x}, axis=-1)": 1, f"flip({x}, axis=-1)": 0.5}
            forms |= {f"{x} + sum({y}, axis=-1, keepdims=True)": 1}
        if not self.rows:
            forms |= {f"cumsum({x}, axis=0)": 0.7, f"sort({x}, axis=0)": 0.5, f"{x} + max({y}, axis=0)": 0.7}
        return f"(({p.weighted(forms)}) % {MODULUS})"

    def nested(self, depth):
        p, name = self.p, self.p.fresh("j")
        headers = [f"for {name} in {each}:" for each in ("range(3)", "unroll(2)", "range(4, 0, -3)")]
        headers += [f"for {name} in tiles({self.width}, size={p.pick([7, 16, 64])}):"] * bool(self.rows)
        condition = f"sum({self.value(None, 0)}) % 2 == 0" if self.rows else f"{self.start()} % 2 == 0"
        header = p.pick([*headers, f"if {condition}:"])
        with p.block(header):
            if "tiles" in header:
                p.tiles.append(Name(name, "span", (), ANY))
            elif header.startswith("for"):
                p.scalars.append(name)
            self.statements(p.pick([1, 2, 3]), depth - 1)

    def statements(self, count, depth):
        p = self.p
        for _ in range(count):
            length = p.pick(self.spans()[-1:] * 4 + self.lengths)
            form = p.weighted(
                {"read": 3, "store": 6, "add": 1, "masked": 1, "atomic": 0.6, "nested": 1.5 * depth}
            )
            if form == "nested":
                self.nested(depth)
                continue
            x, place = self.value(length, p.pick([0, 0, 1, 1, 2])), self.place(p.pick(self.targets), length)
            if form == "read" or (form == "atomic" and self.rows):
                text = x if form == "read" else f"atomic_add({place}, {x} % 2) % {MODULUS}"
                p.bind(Expression(text, ANY), self.dtype, (self.rows, length))
            elif form == "masked":
                p.emit(f"store({place}, {x}, where={self.value(length, 0)} % 3 > 0)")
            else:
                p.emit(f"{place} += {x} % 2" if form == "add" else f"{place} = {x}")

    @contextlib.contextmanager
    def grid(self):
        p, self.rows = self.p, self.p.fresh("m")
        extent = p.pick([self.height, f"tiles({self.height}, size={p.pick([2, 5, 32])})"])
        with p.block(f"for {self.rows} in grid({extent}):"):
            yield
        self.rows = None

    def program(self):
        p = self.p
        for _ in range(p.pick([1, 2, 2, 3, 4])):
            while not self.targets or (len(self.targets) < 4 and p.chance(0.4)):
                self.add_target()
            with self.grid() if p.chance(0.45) else contextlib.nullcontext():
                self.statements(p.pick([1, 1, 2, 3, 5]), 2)
        name = p.fresh("y")
        p.emit(f"{name} = {self.value(self.width, 1)}")
        return Name(name, self.dtype, self.shape, ANY)


def effects(p):
    """Emits them, and gives a last value that is read from the matrices."""
    return Effects(p).program()
