"""A program while it is being generated: its parameters, its statements and the names in scope."""

import contextlib
import math
import random
from dataclasses import dataclass, replace

WIDE_FLOATS = ["f32", "f64"]
NARROW_FLOATS = ["f16", "bf16", "tf32", "f8e4m3", "f8e5m2"]
WIDE_INTEGERS = ["i32", "i64", "u32", "u64"]
NARROW_INTEGERS = ["i8", "u8", "i16", "u16"]
NIBBLES = ["u4", "i4", "f4e2m1"]  # no tensor of these can be written
FLOATS = [*WIDE_FLOATS, *NARROW_FLOATS, "f4e2m1"]
ANY = math.inf  # the bound of an integer that may have wrapped

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 24, 31, 32, 33, 48, 64, 64, 65, 100, 128, 128, 130, 192, 256, 257]
PRODUCT_LENGTHS = [1, 16, 40, 64, 64, 72, 128, 128, 136, 192, 200, 256, 256, 264, 320, 520]
DENSE_LENGTHS = [1, 5, 16, 64, 64, 72, 128, 128, 128, 192, 200, 256, 256, 384, 512]
LONG_LENGTHS = [1000, 1024, 4100, 40000]
HUGE = [2**31 - 1, 2**31, 2**32, 2**32 + 1, -(2**31), -(2**32), 2**62, 2**63 - 1, 1 - 2**63]
LARGE_LENGTHS = [512, 1000, 1024, 2047, 2048, 4096, 4100, 16384, 40000]
LARGE_BUDGET = 5_000_000  # enough for streaming stores and for split reductions
ELEMENT_BUDGETS = {10_000: 4, 40_000: 4, 150_000: 2}


def wide(dtype):
    return dtype if dtype in WIDE_FLOATS + WIDE_INTEGERS else "f32" if dtype in FLOATS else "i32"


@dataclass(frozen=True)
class Axis:
    """One axis of a tile, and how it runs through a dimension."""

    length: str  # as written in a shape
    index: str  # as written in a subscript
    positions: str  # as an i64 vector
    dimension: str
    most: int  # the largest length
    share: int  # its factor in the work that an expression does
    fixed: bool = True  # False if the compiler picks its size, so that nothing may mix its elements
    is_span: bool = False

    @property
    def count(self):
        return f"len({self.length})" if self.is_span else self.length


@dataclass(frozen=True)
class Expression:
    """A float is always a whole number, so sums of any order are exact while `bound` stays below 2^24."""

    text: str
    bound: float

    def __str__(self):
        return self.text


@dataclass(frozen=True)
class Name:
    name: str
    dtype: str
    axes: tuple  # of a tile; for a tensor, the names of its dimensions
    bound: float


def shape_text(axes):
    return "(" + "".join(f"{axis.length}, " for axis in axes).rstrip(" ") + ")"


class Program:
    def __init__(self, seed, is_large):
        self.random = random.Random(seed)
        # In one tensor, and in one expression over all the iterations around it.
        self.most_elements = LARGE_BUDGET if is_large else self.weighted(ELEMENT_BUDGETS)
        self.is_large = is_large
        self.settings = []
        self.dimensions = {}
        self.parameters = []  # as written
        self.keywords = {}
        self.tensors = []  # that may be read
        self.side_results = []  # returned besides those of the stages
        self.tiles = []
        self.scalars = []  # i64 names whose values do not depend on tensors or on picked sizes
        self.lines = []
        self.helpers = {}
        self.indent = 1
        self.repeats = 1  # of the current block, apart from what its tiles' axes account for
        self.in_grid = False
        self.allows_empty = True
        self.favours_products = False  # of a size and a form that the back ends' fast paths take
        self.has_huge_scalars = False
        self.has_nans = False  # or infinities, among the inputs
        self.is_dense = False  # little but such products, as in a model's layers
        self.named = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(list(choices))

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def fresh(self, stem):
        self.named += 1
        return f"{stem}{self.named}"

    def emit(self, line):
        self.lines.append("    " * self.indent + line)

    @contextlib.contextmanager
    def block(self, header, repeats=1):
        self.emit(header)
        outer = (list(self.tiles), list(self.scalars), self.repeats)
        self.indent += 1
        self.repeats *= max(repeats, 1)
        yield
        self.indent -= 1
        self.tiles, self.scalars, self.repeats = outer

    def room(self, axes):
        """How long one more axis may be."""
        return max(self.most_elements // (self.repeats * math.prod(max(axis.share, 1) for axis in axes)), 2)

    def room_for_terms(self, axes):
        """The same for the summed axis of a product, which costs the interpreter far less."""
        return self.room(axes) * (100 if self.favours_products and len(axes) > 1 else 1)

    def size(self, dimensions):
        return math.prod(self.dimensions[name] for name in dimensions)

    def new_dimension(self, lengths):
        name = self.fresh("D")
        self.dimensions[name] = 0 if self.allows_empty and self.chance(0.015) else self.pick(lengths)
        return name

    def dimension(self, most, unlike=(), lengths=None):
        known = [name for name, length in self.dimensions.items() if length <= most and name not in unlike]
        if known and self.chance(0.1 if self.is_dense else 0.3 if self.favours_products else 0.6):
            return self.pick(known)
        usual = PRODUCT_LENGTHS if self.favours_products else LENGTHS + LONG_LENGTHS * self.chance(0.3)
        lengths = (lengths or (DENSE_LENGTHS if self.is_dense else usual)) + LARGE_LENGTHS * 6 * self.is_large
        return self.new_dimension(length for length in lengths if length <= most)

    def whole(self, dimension):
        length = self.dimensions[dimension]
        return Axis(dimension, f"0:{dimension}", f"arange({dimension})", dimension, length, length)

    def span(self, name, dimension, size=None):
        length = self.dimensions[dimension]
        return Axis(name, name, name, dimension, size or length, length, size is not None, is_span=True)

    def window(self, start, length, dimension):
        index, positions = f"{start} : {start} + {length}", f"({start} + arange({length}))"
        return Axis(str(length), index, positions, dimension, length, length)

    def scalar_parameter(self):
        name = self.fresh("p")
        self.parameters.append(f"{name}: int")
        self.keywords[name] = (
            self.pick(HUGE) if self.has_huge_scalars and self.chance(0.3) else self.random.randint(-3, 9)
        )
        return name

    def tensor_parameter(self, dtype, dimensions, inout=False):
        name = self.fresh("x")
        annotation = f"{dtype}[{', '.join(dimensions)}]"
        self.parameters.append(f"{name}: inout[{annotation}]" if inout else f"{name}: {annotation}")
        tensor = Name(name, dtype, tuple(dimensions), 1 if dtype == "bool" else ANY)
        if dtype in FLOATS or (dtype != "bool" and self.chance(0.6)):
            low = 0 if dtype.startswith("u") else -4
            self.keywords[name] = f"randint({low}, 5, ({', '.join(dimensions)},))"
            tensor = replace(tensor, bound=4)
        elif dtype in ("i32", "i64"):
            self.keywords[name] = f"randint(-(2**31), 2**31, ({', '.join(dimensions)},))"
        if not inout:
            self.tensors.append(tensor)
        return tensor

    def small_numbers(self, dtype, dimensions, low, high, inout=False):
        """The name of a new parameter that holds whole numbers in that range."""
        name = self.tensor_parameter(dtype, dimensions, inout).name
        self.keywords[name] = f"randint({low}, {high}, ({', '.join(dimensions)},))"
        return name

    def bind(self, expression, dtype, axes, shared=True):
        name = self.fresh("t")
        self.emit(f"{name} = {expression}")
        if shared:
            self.tiles.append(Name(name, dtype, tuple(axes), expression.bound))
        return Expression(name, expression.bound)

    def add_neighbouring_cases(self):
        """Cases with slightly shorter axes, which share compiled code if its guards let them."""
        self.settings.append("cache=1")
        for name in self.random.sample(
            list(self.dimensions), min(len(self.dimensions), self.pick([1, 1, 2]))
        ):
            length = self.dimensions[name]
            shorter = self.pick(
                [length - 1, length - 2, length - 4, length - 8, length - 16, length * 3 // 4]
            )
            if shorter > 0:
                self.keywords[name] = self.random.sample([length, shorter], 2)

    def source(self, results, tolerance):
        """`results` are tensors. A dimension that no parameter has is given one of its own."""
        declared = " ".join(self.parameters).replace("]", ",")
        for name in self.dimensions:
            if f"{name}," not in declared:
                self.parameters.append(f"size_of_{name}: u8[{name}]")
        keywords = {**self.dimensions, **self.keywords, "tol": tolerance}
        types = "".join(f"{each.dtype}[{', '.join(each.axes) or '()'}], " for each in results)
        returned = "".join(f"{each.name}, " for each in results)
        if len(results) == 1:
            types, returned = types[:-2], returned[:-2]
        lines = [
            *self.helpers.values(),
            f"@check({', '.join(f'{name}={value}' for name, value in keywords.items())})",
            f"def kernel({', '.join(self.parameters)}){f' -> ({types})' if results else ''}:",
            *self.lines,
            *([f"    return {returned}"] if results else []),
        ]
        return "\n".join(lines) + "\n"
