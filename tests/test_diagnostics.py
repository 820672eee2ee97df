"""What the front end refuses, what it says, and that it accepts ordinary files. See docs/language.md."""

import os
import re

import pytest
from harness import errors_of, tilecc, tilecc_json

HEADER = "def f(x: f32[M, N], k: i32[M], n: int, y: inout[f32[M, N]]):\n"
CLEAN = '# A café.\n@check(N=3)\ndef f(x: f32[N]) -> f32[N]:\n    """Doc."""\n    return (x *\n        1.5)\n'


def errors_in(path, *options):
    return errors_of(tilecc_json("check", path, *options, status=1))


def said(error):
    return f"{error['message']} {error.get('fix', '')}"


def assert_marked(path, source):
    lines = enumerate(source.splitlines(), 1)
    marks = {n: mark[1] for n, line in lines if (mark := re.search(r"# error: (.+)", line))}
    errors = errors_in(path)
    assert sorted(error["line"] for error in errors) == sorted(marks), errors
    for error in errors:
        assert marks[error["line"]] in said(error)


# Each is the body of a function with HEADER's parameters.
BODIES = [
    "a = x[k // 2, k]  # error: .at[(k // 2)[:, None], k]",
    "a = softmax(x)  # error: not defined",
    "a = rsqr(x)  # error: `rsqrt`",
    "a = torch.exp(x)  # error: prefix",
    "a = x.astype(f16)  # error: `to`",
    "a = x + k  # error: keepdims",
    "a = x + x.T  # error: assert",
    "a = k.to(u64) + k  # error: u64",
    "a = k + 2**31  # error: overflows i32",
    "a = x & 1  # error: integers",
    "a = x[x > 0]  # error: where",
    "a = x[0.5]  # error: integer",
    "a = x[0, 0, 0]  # error: too many indices",
    "a = x[::-1]  # error: flip",
    "a = x[:-1]  # error: M - 1",
    "a = x.at[:, 0]  # error: .at",
    "a = sum(x, axis=2)  # error: axis 2",
    "a = sum(x, axis=(0, 0))  # error: twice",
    "a = cumsum(x)  # error: axis=",
    "a = x.var(axis=5)  # error: axis 5",
    "a = arange(k[0])  # error: k[0]",
    "a = zeros(M, N)  # error: tuple",
    "a = zeros((6,)).reshape(4, -1)  # error: reshape",
    "a = concat([x, x.T])  # error: join",
    "a = array([[1, 2], [3]])  # error: one length",
    "a = einsum('ij,ij->i', x, x.T)  # error: `i`",
    "a = bitcast(k[0], u8)  # error: scalar",
    "a = randn((3,))  # error: @check",
    "a = rand(0.5, k)  # error: integer seed",
    "a, b = x  # error: tuple",
    "a, b = 1, 2, 3  # error: unpack",
    "a = 0 < x < 1  # error: scalar",
    "a = scan(lambda p, q: p + x[0, 0], x, axis=1)  # error: arithmetic",
    "y = x  # error: y[...]",
    "y[0] = x  # error: broadcast",
    "atomic_or(y[0], 1)  # error: integers",
    "atomic_add(y[0], 1, order='strong')  # error: relaxed",
    "assert 1 > 2, 'never'  # error: never",
    "break  # error: outside",
    "z = zeros((M,))\nz[0] = 1\nz = z + 1  # error: stored to",
    "z = zeros((M,), u4)\nz[0] = 1  # error: read-only",
    "if x[0, 0] > 0:  # error: tensor contents\n    y[0, 0] = 1",
    "i = 0\nwhile i < 9:  # error: tensor contents\n    i += k[0]",
    "for i in grid(M):\n    for j in grid(N):  # error: nest\n        pass",
    "for i in grid(M):\n    break  # error: grid",
    "for i in grid(M):\n    for j in range(3):\n        return  # error: grid",
    "for i, j in grid(M):  # error: 1 axis\n    pass",
    "for i in grid(M, wraps=4):  # error: wraps\n    pass",
    "for i in grid(tiles(M, size=0)):  # error: positive\n    pass",
    "for i in unroll(n):  # error: constant\n    pass",
    "total = 0.0\nfor i in grid(M):\n    total += x[i, 0]  # error: atomic_add",
    "if n > 0:\n    a = 1\nb = a  # error: branch",
    "a = x\nif n > 0:\n    a = k  # error: type and shape\nb = a",
    "a = 0\nfor m in tiles(M):\n    a += k[m]  # error: len(m)",
    # Independent errors are all reported, and what follows from one is not.
    "a = p  # error: `p`\nb = a + 1\nc = q  # error: `q`\ny[0] = b + c",
    "for i in unroll(9):\n    a = p  # error: `p`",
    "a = [i for i in range(3)]  # error: comprehension",
    "a = {}  # error: dictionaries",
    "print(f'{x}')  # error: f-string",
    "a = 012  # error: not a number",
    "try:  # error: `try`\n    pass",
    "if n > 0  # error: `:`\n    pass",
    "if n = 0:  # error: ==\n    pass",
    "x.T = 1  # error: cannot assign",
    "a = (1]  # error: does not match",
    "if n:\n        a = 1\n    b = 2  # error: indentation",
]

FILES = [
    "def f(x: f32[N]) -> u4[N]:  # error: a result cannot be of u4\n    return x.to(u4)\n",
    "def f(x: f32[N]):\n    return x.to(f4e2m1)  # error: a result cannot be of f4e2m1\n",
    "class A:  # error: class\n    pass\ndef f(x: f32[N]):\n    x +  # error: ends\n",
    "x = 1\nx = 2  # error: twice\n",
    "print(1)  # error: only\n",
    "from absent import name  # error: absent.tile\n",
    "A = B\nB = A  # error: itself\ndef f(x: f32[A]):\n    pass\n",
    "@triton.jit  # error: decorator\ndef f(x: f32[N]):\n    pass\n",
    "def g(x):\n    return g(x)  # error: recursion\ndef f(x: f32[N]) -> f32[N]:\n    return g(x)\n",
    "def f(x: f32[N // 2]):  # error: solved\n    pass\n",
    "def f(x: f32[N]) -> f32[M]:  # error: `M`\n    return x\n",
    "def f(x: f32[N]) -> f32[N + 1]:\n    return x  # error: N + 1\n",
    "def f(x: f32[N]) -> f32[N]:  # error: without returning\n    if N > 2:\n        return x\n",
    "def f(x: f32[N]) -> (f32[N], f32[N]):\n    return x  # error: 2 results\n",
    "def f(x: torch.Tensor):  # error: annotation\n    pass\n",
    "def f(x: f32[N, ...]):  # error: first\n    pass\n",
    "def f(x: f32[N] = None):  # error: | None\n    pass\n",
    "def g(a: T[N], b: T[N]):\n    pass\ndef f(x: f32[M], z: f32[K]):\n    g(x, z)  # error: declared\n",
    "@check(NN=3)  # error: NN\ndef f(x: f32[N]):\n    pass\n",
    # A size that happens to be equal in one call proves nothing.
    "@check(M=4, N=4)\ndef f(a: f32[M], b: f32[N]) -> f32[M]:\n    return a + b  # error: M is not N\n",
]


@pytest.mark.parametrize("body", BODIES, ids=lambda body: body.split("  #")[0][:40])
def test_statement_is_refused(write_tile, body):
    source = HEADER + "".join(f"    {line}\n" for line in body.splitlines())
    assert_marked(write_tile(source), source)


@pytest.mark.parametrize("source", FILES, ids=lambda source: source.split("error: ")[1].split("\n")[0])
def test_file_is_refused(write_tile, source):
    assert_marked(write_tile(source), source)


@pytest.mark.parametrize(
    "body",
    [
        "assert M == N\n    y[...] = x + x.T",
        "assert N % 4 == 0\n    y[...] = x + zeros((N // 4 * 4,))",
        "assert N == 1\n    y[...] = sum(x + k, axis=1, keepdims=True)",
        "if False:\n        a = undefined",
        "for i in grid(M):\n        j = k[i]\n        y[i, 0] = sum(x[i, j * 8 : (j + 1) * 8])",
        "size = 8\n    for i in range(n):\n        if False:\n            size = 4\n    a = tune(size)",
    ],
)
def test_statement_is_accepted(write_tile, body):
    tilecc("check", write_tile(f"{HEADER}    {body}\n"))


@pytest.mark.parametrize("condition", ["H % G == 0", "0 == H % G"])
def test_only_zero_is_a_multiple_of_zero(write_tile, condition):
    path = write_tile(
        "@check(H=[0, 400], G=0)\n"
        "def f(x: i32[H], g: i32[G]) -> i32[H]:\n"
        f"    assert {condition}\n"
        "    return x.reshape(G, H // G).reshape(H)\n"
    )
    done = tilecc("test", path, status=1)
    assert f"`{condition}` does not hold" in done.stderr
    assert "1 passed, 1 failed" in done.stdout


def test_a_tensor_keyword_needs_its_dimensions(write_tile):
    path = write_tile("@check(x=arange(4))\ndef f(x: i64[N]) -> i64[N]:\n    return x\n")
    assert "gives no value for the dimension `N`" in tilecc("test", path, status=1).stderr


def test_text_has_the_line_a_caret_and_the_fix(write_tile):
    path = write_tile("def f(x: f32[N]):\n\té = x.sum(dim=0)\n")
    lines = tilecc("check", path, status=1).stderr.splitlines()
    assert lines[:4] == [
        f"{path}:2:12: error: `sum` has no argument `dim`",
        "  \té = x.sum(dim=0)",
        "  \t          ^~~~~",
        "  fix: did you mean `axis`?",
    ]


ORDINARY = {
    "byte-order mark": b"\xef\xbb\xbf" + CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "indented": "".join(f"   {line}\n" for line in CLEAN.splitlines()).encode(),
    "continued": CLEAN.replace("return (", "return \\\n(").encode(),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_files_read_like_clean_ones(tmp_path, kind):
    def program(name, data):
        (tmp_path / name).write_bytes(data)
        return tilecc(tmp_path / name, "--emit", "ir", env={**os.environ, "LC_ALL": "de_DE.UTF-8"}).stdout

    clean = program("clean.tile", CLEAN.encode())
    assert "1.5" in clean
    assert program("with space.tile", ORDINARY[kind]) == clean


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("utf-16-be"), "UTF-16"),
        (CLEAN.encode("latin-1"), "UTF-8"),
        (CLEAN.replace('"""Doc."""', "“Doc.”").encode(), "smart quote"),
        (CLEAN.replace("x *", "x\N{NO-BREAK SPACE}*").encode(), "U+00A0"),
        (CLEAN.replace("    return", "\treturn").encode(), "indentation"),
        (CLEAN[: CLEAN.index("1.5")].encode(), "cut off"),
        (CLEAN[: CLEAN.index("Doc")].encode(), "cut off"),
        (CLEAN[: CLEAN.index('    """')].encode(), "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_name_the_cause(tmp_path, data, cause):
    (tmp_path / "k.tile").write_bytes(data)
    assert cause in said(errors_in(tmp_path / "k.tile")[0])


def test_imports(write_tile, tmp_path):
    (tmp_path / "library/math").mkdir(parents=True)
    write_tile("GAIN = 3\ndef scaled(x):\n    return x * GAIN\n", "library/math/gains.tile")
    write_tile("from math.gains import scaled as tripled\ndef wrong(x):\n    return x.T\n", "beside.tile")
    good = write_tile(
        "from beside import tripled\nGAIN = 5\ndef f(x: i64) -> i64:\n    return tripled(x) + GAIN\n"
    )
    assert "26" in tilecc("run", good, "x=7", "-t", "interp", "-I", tmp_path / "library").stdout
    assert "math/gains.tile" in errors_in(good)[0]["message"]

    bad = write_tile("from beside import wrong\ndef f(x: f32[N]):\n    wrong(x)\n")
    error, remark = tilecc_json("check", bad, "-I", tmp_path / "library", status=1)["diagnostics"]
    assert (error["file"], error["line"]) == (str(tmp_path / "beside.tile"), 3)
    assert (remark["file"], remark["line"]) == (str(bad), 3)


def test_import_cycles_and_depth(write_tile):
    write_tile("from b import B\nA = 1\n", "a.tile")
    assert "circular" in errors_in(write_tile("from a import A\nB = 1\n", "b.tile"))[0]["message"]
    chain = [
        write_tile(f"from m{i + 1} import A\n" if i < 40 else "A = 1\n", f"m{i}.tile") for i in range(41)
    ]
    assert "limit of 32" in errors_in(chain[0])[0]["message"]


def helpers(count, calls):
    chain = "".join(
        f"def h{i}(x):\n    return {' + '.join([f'h{i + 1}(x)'] * calls)}\n" for i in range(count)
    )
    return f"{chain}def h{count}(x):\n    return x\n{HEADER}    h0(x)\n"


PAST_A_LIMIT = {
    "source size": "#" * (4 << 20) + "\n",
    "brackets": f"A = {'(' * 101}1{')' * 101}\n",
    "blocks": HEADER + "".join(" " * i + "if n:\n" for i in range(1, 102)) + " " * 102 + "pass\n",
    "operator chain": "A = 1" + " + 1" * 100000,
    "prefix chain": "A = " + "-" * 100000 + "1",
    "inlining depth": helpers(70, 1),
    "inlining size": helpers(40, 2),
    "unrolling": HEADER + "    for i in unroll(10**15):\n        pass\n",
    "nested unrolling": HEADER
    + "".join("    " * i + "for _ in unroll(999):\n" for i in (1, 2, 3))
    + " " * 16
    + "pass\n",
    "integer literal": "A = " + "9" * 5000,
    "integer power": HEADER + "    a = 9**9**9\n",
    "integer shift": HEADER + "    a = 1 << 10**30\n",
    "tuple": HEADER + "    a = (0,) * 10**12\n",
    "tuple doubling": HEADER + "    a = 1\n    for _ in unroll(99):\n        a = (a, a)\n",
    "rank": HEADER + "    a = x[" + "None, " * 11 + "]\n",
    "tile size": HEADER + "    for m in tiles(M, size=2**31):\n        pass\n",
    "cases": "@check(A=[1] * 99, B=[1] * 99)\ndef f(x: f32[A, B]):\n    pass\n",
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_past_a_limit_is_a_located_error(write_tile, kind):
    error = errors_in(write_tile(PAST_A_LIMIT[kind]))[0]
    assert "limit" in error["message"]
    assert error["line"] >= 1
