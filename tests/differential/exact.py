"""Expressions whose value is the same on every target, whatever freedoms the compiler takes.

Each production is a method that takes the wanted type, axes and depth. It gives None if it does not apply.
"""

from .program import (
    ANY,
    FLOATS,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    NIBBLES,
    WIDE_FLOATS,
    WIDE_INTEGERS,
    Expression,
    shape_text,
    wide,
)
from .reads import Reads, convert, expand, limited

EXACT_LIMIT = 2**22
AFFINE = "def _then(earlier, later):\n    return earlier[0] * later[0], earlier[1] * later[0] + later[1]\n"

LEAVES = {"load": 10, "name": 7, "earlier_result": 6, "positions": 2, "constant": 0.5}
MOVES = {"choose": 4, "conversion": 4, "flip": 0.5, "gather": 0.7, "reshape": 0.5, "join": 0.5, "order": 0.4}
MOVES |= {"pointwise_load": 0.6, "load": 3, "name": 2, "branch": 1}
ARITHMETIC = {"binary": 16, "unary": 6, "reduction": 6, "product": 4, "accumulation": 4, "scan": 2}
ARITHMETIC |= {"centred": 3, "iteration": 1.5, "private_memory": 0.6, "packed": 0.6, "affine_fold": 0.7}
LOGIC = {"comparison": 16, "connective": 5, "positions": 8, "quantifier": 2}


class Exact(Reads):
    def value(self, dtype, axes, depth):
        p = self.program
        weights = LEAVES
        if depth > 0:
            weights = MOVES | (LOGIC if dtype == "bool" else ARITHMETIC if dtype == wide(dtype) else {})
        if p.favours_products and "product" in weights and len(axes) > 1:
            weights = weights | {"product": 25, "accumulation": 40}
        expression = None
        while expression is None:
            expression = getattr(self, p.weighted(weights))(dtype, tuple(axes), depth)
        if dtype in FLOATS:
            assert expression.bound < 2**24
        elif expression.bound >= 2**31:
            expression = Expression(expression.text, ANY)
        if not expression.text.isidentifier() and (len(expression.text) > 70 or p.chance(0.2)):
            return p.bind(expression, dtype, axes)
        return expression

    def bounded(self, dtype, axes, depth, bound):
        """Integers may wrap, so only a float has to stay within `bound`."""
        expression = self.value(dtype, axes, depth)
        return limited(expression, dtype, bound) if dtype in FLOATS else expression

    def operand(self, dtype, axes, depth, bound=EXACT_LIMIT // 2):
        """Something that broadcasts against `axes`."""
        p = self.program
        if dtype != "bool" and p.chance(0.2):
            number = p.pick([1, 2, 3, 4] + [5, 8] * (dtype not in NIBBLES) + [-1, -3] * (dtype[0] != "u"))
            return Expression(f"({number})", abs(number))
        own_axes = axes if p.chance(0.6) else tuple(axis for axis in axes if p.chance(0.5))
        expression = self.bounded(dtype, own_axes, depth, bound)
        return Expression(expand(expression.text, own_axes, axes), expression.bound)

    def some_type(self):
        weights = {"f32": 8, "i32": 6, "i64": 3, "f64": 1, "u32": 1, "u64": 0.5, "bool": 1}
        return self.program.weighted(
            weights | dict.fromkeys(NARROW_FLOATS + NARROW_INTEGERS, 0.7) | {"bf16": 3}
        )

    def new_axis(self, axes, room=None):
        """An axis of a known length, unlike those of `axes`."""
        p = self.program
        room = room or p.room(axes)
        taken = [axis.length for axis in axes]
        dimension = p.dimension(room, unlike=taken)
        sizes = [size for size in (2, 3, 8, 16, 20, 32, 64) if size <= room and str(size) not in taken]
        if not sizes or p.chance(0.65):
            return p.whole(dimension)
        size = p.pick(sizes)
        if not p.in_grid or p.chance(0.5):
            return p.window(p.pick(["0", self.uniform()]), size, dimension)
        name = p.fresh("s")
        end = dimension if p.chance(0.7) else p.scalar_parameter()
        p.emit(f"{name} = span({self.uniform()}, {end}, size={size})")
        return p.span(name, dimension, size)

    def fixed_place(self, axes):
        places = [place for place, axis in enumerate(axes) if axis.fixed]
        return self.program.pick(places) if places else None

    # Elementwise

    def binary(self, dtype, axes, depth):
        p = self.program
        integer_only = ["//", "//", "%", "&", "|", "^", "<<", ">>", "cdiv"] * (dtype in WIDE_INTEGERS)
        operator = p.pick(["+", "+", "-", "*", "*", "maximum", "minimum", *integer_only])
        bound = 2**11 if operator == "*" else EXACT_LIMIT // 2
        a, b = self.bounded(dtype, axes, depth - 1, bound), self.operand(dtype, axes, depth - 1, bound)
        if p.chance(0.3):
            a, b = b, a
        result = a.bound * b.bound if operator == "*" else 2 * max(a.bound, b.bound)
        if operator in ("<<", ">>") or (operator == "-" and dtype[0] == "u"):
            result = ANY
        return Expression(f"{operator}({a}, {b})" if operator.isalpha() else f"({a} {operator} {b})", result)

    def unary(self, dtype, axes, depth):
        x = self.bounded(dtype, axes, depth - 1, 2**16)
        forms = ["(-{})", "abs({})", "sign({})", "clip({}, 1, 6)"]
        if dtype in WIDE_FLOATS:
            forms += ["floor({} / 3)", "ceil({} * 0.25)", "round({} * 0.5)", "trunc({} / -5)", "({} % 5)"]
            forms += ["floor(sqrt(abs({})))", "({} // 4)"]
        else:
            forms += ["(~{})", "({} // 8)", "({} % 16)", "({} >> 2)"]
            forms += ["({} // 3)", "({} // 7)", "({} % 3)", "cdiv({}, 3)"]
        return Expression(self.program.pick(forms).format(x), ANY if dtype[0] == "u" else x.bound + 16)

    def choose(self, dtype, axes, depth):
        a, b = self.value(dtype, axes, depth - 1), self.operand(dtype, axes, depth - 1)
        if self.program.chance(0.5):
            a, b = b, a
        return Expression(f"where({self.operand('bool', axes, depth - 1)}, {a}, {b})", max(a.bound, b.bound))

    def conversion(self, dtype, axes, depth):
        source = self.program.pick(NIBBLES) if self.program.chance(0.15) else self.some_type()
        return convert(self.value(source, axes, depth - 1), source, dtype)

    def comparison(self, dtype, axes, depth):
        source = wide(self.some_type())
        a, b = self.value(source, axes, depth - 1), self.operand(source, axes, depth - 1)
        return Expression(f"({a} {self.program.pick(['<', '<=', '>', '>=', '==', '!='])} {b})", 1)

    def connective(self, dtype, axes, depth):
        a, b = self.value("bool", axes, depth - 1), self.operand("bool", axes, depth - 1)
        return Expression(f"({a} {self.program.pick(['&', '|', '^', '& ~'])} {b})", 1)

    def packed(self, dtype, axes, depth):
        p = self.program
        if not axes or dtype[0] == "u":
            return None
        if p.chance(0.6):
            return self.packed_load(dtype, axes, depth)
        part, count = p.pick([("u8", 4), ("i16", 2), ("u4", 8)])
        words = self.value("i32", axes, depth - 1)
        pieces = f"bitcast({words}[..., None], {part})"
        return convert(Expression(f"sum({pieces} * (arange({count}) + 1), axis=-1)", ANY), "i64", dtype)

    # Moving elements

    def flip(self, dtype, axes, depth):
        if (place := self.fixed_place(axes)) is None:
            return None
        x = self.value(dtype, axes, depth - 1)
        return Expression(f"flip({x}, axis={place})", x.bound)

    def gather(self, dtype, axes, depth):
        """An index into a tile."""
        p = self.program
        place = p.random.randint(0, len(axes))
        kept = axes[:place] + axes[place + 1 :]
        source = self.new_axis(kept)
        x = self.value(dtype, (*axes[:place], source, *axes[place + 1 :]), depth - 1)
        if place == len(axes):
            index = p.pick(["0", f"{source.count} - 1", self.uniform()])
        else:
            index = p.pick(
                [axes[place].positions, f"{self.value('i64', axes[place : place + 1], depth - 1)} % 9"]
            )
        return Expression(f"{x}[{':, ' * place}{index}]", x.bound)

    def reshape(self, dtype, axes, depth):
        if len(axes) < 2 or any(axis.is_span for axis in axes[-2:]):
            return None
        x = self.value(dtype, (*axes[:-2], axes[-1], axes[-2]), depth - 1)
        return Expression(f"reshape({x}, {shape_text(axes)})", x.bound)

    def join(self, dtype, axes, depth):
        p = self.program
        a, b = self.value(dtype, axes, depth - 1), self.value(dtype, axes, depth - 1)
        place = self.fixed_place(axes)
        if place is None or axes[place].is_span or p.chance(0.3):
            text = f"stack([{a}, {b}])[{self.uniform()} % 2]"
        else:
            text = f"concat([{a}, {b}], axis={place})[{':, ' * place}1 : 1 + 2 * {axes[place].length} : 2]"
        return Expression(text, max(a.bound, b.bound))

    def order(self, dtype, axes, depth):
        p = self.program
        place = self.fixed_place(axes)
        if place is None or axes[place].most > 300 or dtype == "bool":
            return None
        options = f"axis={place}, descending={p.chance(0.5)}"
        if dtype == "i64":
            return Expression(
                f"argsort({self.value(wide(self.some_type()), axes, depth - 1)}, {options})", 300
            )
        x = self.value(dtype, axes, depth - 1)
        return Expression(f"sort({x}, {options})", x.bound)

    # Folds

    def reduce_text(self, dtype, axes, places, depth, keepdims=False):
        p = self.program
        terms = 1
        for place in places:
            terms *= max(axes[place].most, 1)
        options = f"axis={places[0] if len(places) == 1 else tuple(places)}" + ", keepdims=True" * keepdims
        if dtype == "i64" and len(places) == 1 and p.chance(0.4):
            x = self.value(wide(self.some_type()), axes, depth - 1)
            return Expression(f"{p.pick(['argmax', 'argmin'])}({x}, {options})", terms)
        kind = p.pick(["sum", "sum", "max", "min"] + ["prod"] * (dtype in WIDE_INTEGERS and p.chance(0.3)))
        x = self.bounded(dtype, axes, depth - 1, EXACT_LIMIT // terms if kind == "sum" else EXACT_LIMIT)
        if kind == "sum":
            return Expression(f"sum({x}, {options})", x.bound * terms)
        if dtype not in FLOATS:
            return Expression(f"{kind}({x}{' | 1' * (kind == 'prod')}, {options})", ANY)
        if p.chance(0.3):
            x = Expression(
                f"where({self.operand('bool', axes, depth - 1)}, {x}, {'-' * (kind == 'max')}inf)", x.bound
            )
        return Expression(
            f"clip({kind}({x}, {options}), -{int(x.bound) + 1}, {int(x.bound) + 1})", x.bound + 1
        )

    def with_new_axes(self, axes, count):
        axes, added = list(axes), []
        for _ in range(count):
            added.append(self.new_axis(axes))
            axes.insert(self.program.pick([len(axes), self.program.random.randint(0, len(axes))]), added[-1])
        return tuple(axes), sorted(axes.index(axis) for axis in added)

    def reduction(self, dtype, axes, depth):
        if len(axes) > 3:
            return None
        return self.reduce_text(dtype, *self.with_new_axes(axes, self.program.pick([1, 1, 1, 2])), depth)

    def centred(self, dtype, axes, depth):
        """A tile against its own reduction."""
        p = self.program
        if (place := self.fixed_place(axes)) is None:
            return None
        x = p.bind(self.bounded(dtype, axes, depth - 1, EXACT_LIMIT // 2), dtype, axes)
        total = self.reduce_text(dtype, axes, [place], p.pick([1, depth]), keepdims=True)
        return Expression(f"({x} {p.pick('+-')} {total})", ANY if dtype[0] == "u" else x.bound + total.bound)

    def quantifier(self, dtype, axes, depth):
        if len(axes) > 3:
            return None
        longer, places = self.with_new_axes(axes, 1)
        x = self.value("bool", longer, depth - 1)
        return Expression(f"{self.program.pick(['any', 'all'])}({x}, axis={places[0]})", 1)

    def scan(self, dtype, axes, depth):
        if (place := self.fixed_place(axes)) is None:
            return None
        terms = max(axes[place].most, 1)
        x = self.bounded(dtype, axes, depth - 1, EXACT_LIMIT // terms)
        return Expression(f"cumsum({x}, axis={place}, reverse={self.program.chance(0.3)})", x.bound * terms)

    def affine_fold(self, dtype, axes, depth):
        """A scan or a reduction whose step does not commute."""
        p = self.program
        if dtype not in WIDE_INTEGERS or len(axes) > 3:
            return None
        p.helpers["_then"] = AFFINE
        place = self.fixed_place(axes)
        scans = place is not None and p.chance(0.6)
        own_axes, (place,) = (axes, [place]) if scans else self.with_new_axes(axes, 1)
        pair = f"({self.value(dtype, own_axes, depth - 1)} | 1, {self.value(dtype, own_axes, depth - 1)})"
        if scans:
            return Expression(f"scan(_then, {pair}, axis={place}, reverse={p.chance(0.3)})[1]", ANY)
        return Expression(f"reduce(_then, {pair}, (1, 0), axis={place})[1]", ANY)

    def factor(self, dtype, axes, inner, depth, bound):
        p = self.program
        if p.is_dense and dtype in ("f16", "bf16", "f32") and len(axes) == 2 and p.chance(0.2):
            return p.bind(limited(self.dequantised(dtype, axes, inner), dtype, bound), dtype, axes)
        if p.is_dense and p.chance(0.85):
            loaded = self.load(dtype, axes, 1)
            return limited(loaded, dtype, bound) if dtype in FLOATS else loaded
        return self.bounded(dtype, axes, p.pick([0, 0, depth - 1]), bound)

    def layer(self, dtype, axes):
        """A product or two, and what a model does to the result."""
        p = self.program
        total = "i32" if dtype == "i32" else "f32"
        terms = [
            (p.chance(0.85) and self.accumulation(total, axes, 1)) or self.product(total, axes, 1)
            for _ in range(p.pick([1, 1, 1, 2]))
        ]
        x = terms[0]
        if len(terms) == 2 or p.chance(0.5):
            other = terms[-1] if len(terms) == 2 else self.operand(total, axes, 0, 1000)
            x = Expression(f"maximum({x}, {other})", max(x.bound, other.bound))
        # Rounding an exact sum is exact too, but f16 would overflow.
        x = Expression(f"clip({x}, -60000, 60000)", 60000) if dtype == "f16" else x
        return Expression(f"{x}.to({dtype})", x.bound)

    def product_over(self, dtype, axes, inner, depth, terms):
        p = self.program
        kinds = {"f32": ["f32", "bf16", "bf16", "f16", "tf32"], "i32": ["i8", "i8", "u8", "i32", "i16"]}
        kinds["f32"] += ["f8e4m3", "f8e5m2"] * (terms <= 128)  # they may keep fewer bits in a long sum
        operand = p.pick(kinds.get(dtype, [dtype]))
        bound = max(int((EXACT_LIMIT // max(terms, 1)) ** 0.5), 7)
        bound = 7 if operand.startswith("f8") else bound
        batch = axes[:-2] if p.chance(0.5) else ()
        left = (*axes[:-1], inner) if len(axes) > 1 else (*axes, inner)
        right = (*batch, inner, axes[-1]) if len(axes) > 1 else (inner,)
        a, b = (self.factor(operand, side, inner, depth, bound) for side in (left, right))
        text = f"({a} @ {b})"
        if p.chance(0.15):
            letters = dict(zip((*axes, inner), "abcdefg", strict=False))
            spelled = ["".join(letters[axis] for axis in side) for side in (left, right, axes)]
            text = f'einsum("{spelled[0]},{spelled[1]}->{spelled[2]}", {a}, {b})'
        return Expression(text, a.bound * b.bound * max(terms, 1))

    def product(self, dtype, axes, depth):
        if len(axes) > 3:
            return None
        inner = self.new_axis(axes, self.program.room_for_terms(axes))
        return self.product_over(dtype, axes, inner, depth, inner.most)

    # Statements

    def accumulation(self, dtype, axes, depth):
        """A loop over tiles of any size."""
        p = self.program
        if not p.in_grid or len(axes) > 2:
            return None
        multiplies = p.favours_products or p.chance(0.6)
        dimension = p.dimension(4 * (p.room_for_terms(axes) if multiplies else p.room(axes)))
        terms = p.dimensions[dimension] + 16
        size = p.pick(
            [None, None, None, 32, 64, 128] if p.is_dense else [None, None, None, 16, 32, 64, 24, 5]
        )
        start = self.bounded(dtype, axes, 0, 100) if not axes or p.chance(0.2) else None
        total = p.bind(
            start or Expression(f"zeros({shape_text(axes)}, {dtype})", 0), dtype, axes, shared=False
        )
        limit = p.pick(
            [dimension] * (20 if p.is_dense else 4)
            + [f"{dimension} - 1", f"1, {dimension}", f"min({self.uniform()}, {dimension})"]
        )
        name = p.fresh("k")
        with p.block(f"for {name} in tiles({limit}{f', size={size}' if size else ''}):"):
            inner = p.span(name, dimension, size)
            if multiplies and p.is_dense and p.chance(0.2):
                scale = Expression(expand(f"sign({self.load(dtype, axes[:1], 0)})", axes[:1], axes), 1)
                p.emit(f"{total} += {self.product_over(dtype, axes, inner, depth, terms)} * {scale}")
            elif multiplies:
                p.emit(f"{total} += {self.product_over(dtype, axes, inner, depth, terms)}")
            elif p.chance(0.7):
                x = self.bounded(dtype, (*axes, inner), depth - 1, EXACT_LIMIT // terms)
                p.emit(f"{total} += sum({x}, axis=-1)")
            else:
                x = self.bounded(dtype, (inner, *axes), depth - 1, EXACT_LIMIT)
                p.emit(f"{total} = maximum({total}, max({x}, axis=0))")
        return Expression(total.text, 2 * EXACT_LIMIT if dtype in FLOATS else ANY)

    def condition(self, depth):
        if self.program.in_grid and self.program.chance(0.6):
            return self.value("bool", (), depth - 1)
        return f"{self.uniform()} {self.program.pick(['> 1', '% 2 == 0', '< 3'])}"

    def iteration(self, dtype, axes, depth):
        """A loop of a few steps that carries a tile, and may leave early."""
        p = self.program
        state = p.bind(self.bounded(dtype, axes, depth - 1, 1000), dtype, axes, shared=False)
        counter = p.fresh("j")
        is_while = p.in_grid and p.chance(0.3)
        if is_while:
            p.emit(f"{counter} = 0")
        ranges = [
            "range(3)",
            f"range({self.uniform()} % 4)",
            "range(5, -1, -2)",
            "range(1, 8, 3)",
            "unroll(2)",
        ]
        header = (
            f"while {counter} < {self.uniform()} % 4:" if is_while else f"for {counter} in {p.pick(ranges)}:"
        )
        with p.block(header, repeats=3):
            if is_while:
                p.emit(f"{counter} += 1")
            if "unroll" not in header:
                p.scalars.append(counter)
            if p.in_grid and "unroll" not in header and p.chance(0.4):
                with p.block(f"if {self.condition(depth)}:"):
                    p.emit(p.pick(["break", "continue"]))
            p.emit(f"{state} = {state} * 2 + {self.operand(dtype, axes, depth - 1, 1000)}")
        return Expression(state.text, 16000 if dtype in FLOATS else ANY)

    def branch(self, dtype, axes, depth):
        p = self.program
        name, bounds = p.fresh("t"), []
        for header in (f"if {self.condition(depth)}:", "else:"):
            with p.block(header):
                x = self.value(dtype, axes, depth - 1)
                p.emit(f"{name} = {x}")
                bounds.append(x.bound)
        return Expression(name, max(bounds))

    def private_memory(self, dtype, axes, depth):
        """A tile goes through memory, and comes back shifted."""
        p = self.program
        place = self.fixed_place(axes)
        if place is None or not p.in_grid or dtype in NIBBLES:
            return None
        x, name = self.value(dtype, axes, depth - 1), p.fresh("b")
        p.emit(f"{name} = empty({shape_text(axes)}, {dtype})")
        p.emit(f"{name}[...] = {x}")
        return p.bind(Expression(f"{name}[{':, ' * place}1 : 1 + {axes[place].count}]", x.bound), dtype, axes)
