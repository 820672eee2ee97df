"""Work on the extreme values of every type. With strict=1, each step has one right result."""

from .program import (
    ANY,
    FLOATS,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    WIDE_FLOATS,
    WIDE_INTEGERS,
    Expression,
    Name,
    wide,
)

TYPES = WIDE_FLOATS * 2 + WIDE_INTEGERS * 2 + NARROW_FLOATS + NARROW_INTEGERS
INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, -3, 7, 8, 31, 32, 33, 63, 64, 100, 2**24 + 1, 2**53 + 1, 2**32 + 5]
INTEGERS += [sign * 2**bits - less for bits in (7, 8, 15, 16, 31, 32) for sign in (1, -1) for less in (0, 1)]
INTEGERS += [2**63 - 1, -(2**63), 2**62]
REALS = [
    "0.0",
    "-0.0",
    "1.0",
    "-1.0",
    "0.5",
    "-0.5",
    "1.5",
    "2.5",
    "-2.5",
    "0.1",
    "3.0",
    "-7.25",
    "448.0",
    "465.0",
]
REALS += [
    "65504.0",
    "65520.0",
    "255.5",
    "2.0**31",
    "-(2.0**31)",
    "2.0**32",
    "2.0**63",
    "-(2.0**63)",
    "2.0**64",
]
REALS += ["16777217.0", "8388607.5", "3e38", "-3e38", "1e-7", "1e-20", "1e-40", "inf", "-inf", "nan"]

# Adding 0 settles the sign of a zero that the language leaves open.
SHARED = ["{} + {}", "{} - {}", "{} * {}", "{} // {}", "{} % {}", "-{}", "abs({})", "sign({}) + 0"]
SHARED += [
    "minimum({}, {}) + 0",
    "maximum({}, {}) + 0",
    "clip({}, 1, 100)",
    "maximum({0}, max({0}, axis=0)) + 0",
]
OF_INTEGERS = [
    "{} & {}",
    "{} | {}",
    "{} ^ {}",
    "~{}",
    "{} << {}",
    "{} >> {}",
    "{} << {}",
    "{} >> {}",
    "cdiv({}, {})",
]
OF_INTEGERS += ["cumsum({}, axis=-1)", "{} ** 2"]
OF_REALS = ["{} / {}", "sqrt({})", "floor({})", "ceil({})", "round({})", "trunc({})", "fma({0}, {1}, {0})"]


class Extremes:
    def __init__(self, program):
        self.p = program
        self.shape = (program.new_dimension([1, 3]), program.new_dimension([1, 5, 16, 67, 256]))

    def parameter(self, dtype):
        p, (values, kind) = self.p, (REALS, "f64") if dtype in FLOATS else (INTEGERS, "i64")
        name = p.tensor_parameter(dtype, self.shape).name
        picks = f"randint(0, {len(values)}, ({', '.join(self.shape)}))"
        p.keywords[name] = f"array([{', '.join(map(str, values))}], {kind})[{picks}].to({dtype})"
        return name

    def other(self, dtype, depth):
        p = self.p
        if dtype == wide(dtype) and p.chance(0.25):
            most = 2 ** (int(dtype[1:]) - 1)
            fitting = [each for each in INTEGERS if (0 if dtype[0] == "u" else -most) <= each < most]
            return f"({p.pick(REALS if dtype in FLOATS else fitting)})"
        if p.chance(0.15):
            return self.value(dtype, depth) + p.pick(["[0, 0]", "[:, :1]"])
        return self.value(dtype, depth)

    def conversion(self, dtype, depth):
        source = self.p.pick(TYPES)
        x = self.value(source, depth - 1)
        if dtype == "bf16" and source in FLOATS:  # which may flush subnormals
            x = f"where(abs({x}) < 1e-37, 0, {x})"
        if source not in FLOATS and dtype not in FLOATS and source[1:] == dtype[1:]:
            return f"bitcast({x}, {dtype})"
        return f"{x}.to({dtype})"

    def choice(self, dtype, depth):
        p, tested = self.p, self.p.pick(TYPES)
        relation = p.pick(["<", "<=", "==", "!=", ">"])
        test = f"{self.value(tested, depth - 1)} {relation} {self.other(tested, depth - 1)}"
        if tested in FLOATS and p.chance(0.3):
            test = f"{p.pick(['isnan', 'isinf'])}({self.value(tested, depth - 1)})"
        return f"where({test}, {self.value(dtype, depth - 1)}, {self.other(dtype, depth - 1)})"

    def operation(self, dtype, depth):
        p = self.p
        form = p.pick(SHARED + (OF_REALS if dtype in FLOATS else OF_INTEGERS))
        operand = p.pick([dtype] + [each for each in TYPES if wide(each) == dtype] * p.chance(0.2))
        return f"({form.format(self.value(operand, depth - 1), self.other(dtype, depth - 1))}).to({dtype})"

    def value(self, dtype, depth):
        p = self.p
        earlier = [each.name for each in p.tiles + p.tensors if each.dtype == dtype]
        if earlier and p.chance(0.25 if depth > 0 else 0.6):
            return p.pick(earlier)
        if depth <= 0:
            return self.parameter(dtype)
        make = p.weighted({self.conversion: 3, self.choice: 1, self.operation: 8 * (dtype == wide(dtype))})
        return p.bind(Expression(make(dtype, depth), ANY), dtype, ()).text


def extremes(p):
    """Emits a few such results, and gives the last."""
    maker, results = Extremes(p), []
    p.settings.append("strict=1")
    for _ in range(3):
        dtype = p.pick(TYPES)
        x, name = maker.value(dtype, p.pick([1, 2, 3])), p.fresh("y")
        p.emit(f"{name} = {x}")
        results.append(Name(name, dtype, maker.shape, ANY))
    p.side_results += results[:-1]
    return results[-1]
