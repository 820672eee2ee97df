"""Scalar programs full of branches, loops, jumps and helpers.

Python gives their expected results, so they also test the front end, which the interpreter shares.
"""

import ast
import types

from .program import ANY, Name

ROWS, PLACES, MODULUS = 5, 16, 1009
VARIABLES = ["a", "b", "c"]
FORMS = [
    "({} + {})",
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "min({}, {})",
    "max({}, {})",
    "({} & {})",
    "abs({} - {})",
]
FORMS += ["(({} + g) // {})", "(({} + g) % {})", "cdiv({} + g, {})"]  # a constant divided by 0 is an error


class Control:
    def __init__(self, program):
        self.p = program
        self.reads_data = False  # control flow outside a grid may not
        self.in_helper = False
        self.jumps = False  # whether `break` and `continue` have a loop to leave

    def number(self, depth):
        p = self.p
        if depth <= 0:
            return p.pick([*VARIABLES * 2, *p.scalars * 2, "g", "p", "N", f"({p.random.randint(-2, 6)})"])
        x, y = self.number(depth - 1), self.number(p.random.randrange(depth))
        if p.helpers and p.chance(0.15):
            return f"{p.pick(p.helpers)}({x}, {y}, c, g, p, N, x, y)[{p.pick([0, 1])}]"
        if p.chance(0.15):
            return f"({x} if {self.condition(depth - 1)} else {y})"
        return f"x[{x} + g]" if self.reads_data and p.chance(0.15) else p.pick(FORMS).format(x, y)

    def condition(self, depth):
        p = self.p
        if depth > 0 and p.chance(0.35):
            form = p.pick(["({} and {})", "({} or {})", "(not {} and {})"])
            return form.format(self.condition(depth - 1), self.condition(depth - 1))
        x, y = self.number(depth), self.number(0)
        forms = [
            f"{x} < {y}",
            f"{x} >= {y}",
            f"{x} % 2 == 0",
            f"{x} % 3 != 1",
            f"{x} == {y}",
            f"0 <= {x} < {y}",
        ]
        return f"({p.pick(forms)})"

    def suite(self, header, depth, first=None, scalars=()):
        with self.p.block(header):
            self.p.scalars += scalars
            if first:
                self.p.emit(first)
            self.statements(depth - 1)

    def branch(self, depth):
        self.suite(f"if {self.condition(1)}:", depth)
        for _ in range(self.p.pick([0, 0, 0, 1])):
            self.suite(f"elif {self.condition(1)}:", depth)
        if self.p.chance(0.5):
            self.suite("else:", depth)

    def loop(self, depth):
        p, name, jumps = self.p, self.p.fresh("i"), self.jumps
        low, high = (f"({self.number(1)} % {modulus} - 2)" for modulus in (5, 9))
        step = p.pick(["1", "2", "-1", "-3", f"{self.number(0)} % 4 - 1"])
        form = p.pick(["range", "range", "stepped", "while", "unroll"] + ["tiles"] * p.in_grid)
        self.jumps = form != "unroll"
        if form == "while":
            p.emit(f"{name} = {low}")
            self.suite(f"while {name} < 6 and {self.condition(1)}:", depth, f"{name} += 2", [name])
        elif form == "tiles":
            ends = [f"{name}.start", f"{name}.stop"]
            self.suite(f"for {name} in tiles({low}, {high}, size={p.pick([1, 2, 3])}):", depth, None, ends)
        else:
            ranges = {
                "range": f"range({high})",
                "stepped": f"range({low}, {high}, {step})",
                "unroll": "unroll(2)",
            }
            self.suite(f"for {name} in {ranges[form]}:", depth, None, [name])
        self.jumps = jumps

    def jump(self, depth):
        p = self.p
        choices = ["break", "continue"] * self.jumps + [
            f"return {self.number(1)} % {MODULUS}, b"
        ] * self.in_helper
        if not choices:
            return self.assignment(depth)
        with p.block(f"if {self.condition(1)}:"):
            if p.chance(0.5):
                self.assignment(0)
            return p.emit(p.pick(choices))

    def assignment(self, depth):
        p, (first, second) = self.p, self.p.random.sample(VARIABLES, 2)
        x = f"{self.number(p.pick([0, 1, 2]))} % {MODULUS}"
        forms = [
            f"{first} = {x}",
            f"{first} += {x}",
            f"{first}, {second} = {second}, {x}",
            f"{first} = {second}",
        ]
        p.emit(p.pick([*forms, f"{first} = 3"]))

    def store(self, depth):
        place = f"y[g, {self.number(0)} % {PLACES - len(VARIABLES)}]"
        self.p.emit(f"{place} = ({place} * 3 + {self.number(0)}) % {MODULUS}")

    def statements(self, depth):
        forms = {self.assignment: 4, self.store: 2, self.jump: 2, self.branch: depth, self.loop: depth}
        for _ in range(self.p.pick([1, 2, 2, 3])):
            self.p.weighted(forms)(depth)

    def helper(self):
        p, name = self.p, self.p.fresh("_f")
        self.in_helper = True
        self.statements(2)
        p.helpers[name] = "\n".join([f"def {name}(a, b, c, g, p, N, x, y):", *p.lines, "    return a, c\n"])
        self.in_helper, p.lines = False, []

    def program(self):
        p = self.p
        self.reads_data = p.in_grid = p.chance(0.7)
        for _ in range(p.pick([0, 1, 1, 2])):
            self.helper()
        p.emit(f"y = zeros(({ROWS}, {PLACES}), i64)")
        with p.block(f"for g in {'grid' if p.in_grid else 'range'}({ROWS}):"):
            p.emit(f"a, b, c = {', '.join(p.pick(['g', 'p', 'N', '0', '2']) for _ in VARIABLES)}")
            self.statements(3)
            self.statements(3)
            for place, name in enumerate(VARIABLES, PLACES - len(VARIABLES)):
                p.emit(f"y[g, {place}] = {name}")


class Memory(dict):
    def __missing__(self, place):
        return 0


class TotalDivision(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        name = {ast.FloorDiv: "quotient", ast.Mod: "remainder"}.get(type(node.op))
        return ast.Call(ast.Name(name, ast.Load()), [node.left, node.right], []) if name else node


def run_in_python(source, **names):
    names |= {"i64": None, "zeros": lambda *_: Memory(), "grid": range, "unroll": range}
    names |= {"quotient": lambda a, b: b and a // b, "remainder": lambda a, b: b and a % b}
    names["cdiv"] = lambda a, b: b and -(-a // b)
    names["range"] = lambda *ends: range(*ends) if ends[2:] != (0,) else ()
    names["tiles"] = lambda low, high, size: [
        types.SimpleNamespace(start=start, stop=min(start + size, high)) for start in range(low, high, size)
    ]
    exec(compile(ast.fix_missing_locations(TotalDivision().visit(ast.parse(source))), "", "exec"), names)
    return [[names["y"][row, place] for place in range(PLACES)] for row in range(ROWS)]


def control(p):
    """Emits one, with a function that gives its expected result."""
    Control(p).program()
    data, parameter = [p.random.randint(-9, 9) for _ in range(p.pick([1, 4, 30]))], p.random.randint(-3, 9)
    source = "\n".join([*p.helpers.values(), "if True:", *p.lines])
    expected = run_in_python(source, x=Memory(enumerate(data)), p=parameter, N=len(data))
    p.parameters = ["x: i64[N]", "p: int"]
    p.keywords |= {"against": "expected", "x": f"array({data}, i64)", "N": len(data), "p": parameter}
    p.helpers["expected"] = (
        f"def expected(x: i64[N], p: int) -> i64[{ROWS}, {PLACES}]:\n    return array({expected}, i64)\n"
    )
    return Name("y", "i64", (str(ROWS), str(PLACES)), ANY)
