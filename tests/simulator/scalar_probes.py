"""Probes of the instructions whose results are exact, over awkward values and random ones."""

import functools
import itertools
import random
import struct

from cuda_driver import Launch
from ptx_text import kernel

THREADS, BLOCKS = 128, 16
SIZES = {"p": 32, "h": 16, "r": 32, "d": 64}
REGISTER_OF = {8: "h", 16: "h", 32: "r", 64: "d"}
INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
FLOATS = ["f16", "bf16", "f32", "f64"]
ROUNDINGS = ["rn", "rz", "rm", "rp"]

FLOAT_VALUES = [0.0, 1.0, 0.5, 1.5, 2.5, 3.0, 255.5, 448.0, 464.0, 57344.0, 65504.0, 2.0**-10, 2.0**-24]
SINGLE_BITS = [
    0x7F800000,
    0x7FC00000,
    1,
    0x00800000,
    0x7F7FFFFF,
    0x4F000000,
    0x5F000000,
    0x3F808000,
    0x3F801000,
]


def awkward(bits):
    """Values that are special as integers or as floats of this width."""
    code = {16: "<e", 32: "<f", 64: "<d"}[bits]
    values = [
        int.from_bytes(struct.pack(code, value), "little")
        for value in FLOAT_VALUES[:: 2 if bits == 16 else 1]
    ]
    values += {
        16: [0x7C00, 0x7E00, 0x7F80, 0x7FC0, 0x3F80, 1],
        32: SINGLE_BITS,
        64: [0x7FF << 52, 0xFFF << 51, 1],
    }[bits]
    return [
        *values,
        *(value | 1 << bits - 1 for value in values[::2]),
        2**bits - 1,
        2 ** (bits - 1) - 1,
        31,
        32,
        64,
    ]


def random_value(generator, bits):
    kind = generator.randrange(4)
    if kind == 0:
        return generator.randrange(70)
    if kind == 1:
        return generator.getrandbits(bits)
    code = {16: "<e", 32: "<f", 64: "<d"}[bits]
    return int.from_bytes(
        struct.pack(code, (generator.random() - 0.5) * 2.0 ** generator.randrange(-6, 12)), "little"
    )


@functools.cache
def inputs(letters):
    """Four 64-bit words for each thread: first every pair of awkward values, then random ones."""
    generator = random.Random(1)
    sizes = [SIZES[letter] for letter in letters.ljust(4, "r")]
    pairs = list(itertools.product(awkward(sizes[0]), awkward(sizes[1])))
    words = []
    for thread in range(THREADS * BLOCKS):
        row = [random_value(generator, bits) for bits in sizes]
        words += [*pairs[thread], *row[2:]] if thread < len(pairs) else row
    return struct.pack(f"<{len(words)}Q", *words)


def scalar_probe(opcode, letters, suffix=""):
    """`letters` gives the kind of register for the result and each source."""
    lines = ["mad.lo.u32 %index, %block, 128, %thread; mad.wide.u32 %at, %index, 32, %in;"]
    for i, letter in enumerate(letters[1:]):
        register = "%word" if letter == "p" else f"%{letter}{i + 1}"
        lines.append(f"ld.global.b{SIZES[letter]} {register}, [%at+{8 * i}];")
        if letter == "p":
            lines.append(f"setp.lt.s32 %p{i + 1}, %word, 35;")
    lines.append(f"{opcode} {', '.join(f'%{letter}{i}' for i, letter in enumerate(letters))}{suffix};")
    result = letters[0]
    if result == "p":
        result = "r"
        lines.append("selp.b32 %r0, 1, 0, %p0;")
    if result == "d" and "f64" in opcode and not opcode.endswith(("s64.f64", "u64.f64")):
        lines.append("setp.nan.f64 %p7, %d0, %d0; selp.b64 %d0, -1, %d0, %p7;")  # payloads are not modelled
    lines.append(f"mad.wide.u32 %at, %index, 8, %out; st.global.b{SIZES[result]} [%at], %{result}0;")
    return Launch(
        kernel("\n".join(lines)), [bytes(8 * THREADS * BLOCKS), inputs(letters[1:])], THREADS, BLOCKS
    )


def letter_of(type_name):
    bits = int(type_name.removesuffix("x2").lstrip("bfsut")) * (2 if type_name.endswith("x2") else 1)
    return REGISTER_OF[bits]


def integer_forms():
    for name in INTEGERS:
        t = letter_of(name)
        for opcode in ["mul.lo", "mul.hi", "min", "max", "add", "sub", "div", "rem"]:
            yield f"{opcode}.{name}", t * 3
        yield f"mad.hi.{name}", t * 4
        yield f"shr.{name}", t * 2 + "r"
        yield f"setp.lt.{name}", "p" + t * 2
        if t != "d":
            wide = "r" if t == "h" else "d"
            yield f"mad.wide.{name}", wide + t * 2 + wide
        if t != "h":
            yield f"bfind.{name}", "r" + t
    for bits, t in [(32, "r"), (64, "d")]:
        yield from [(f"shl.b{bits}", t * 2 + "r"), (f"popc.b{bits}", "r" + t), (f"clz.b{bits}", "r" + t)]
        yield from [(f"brev.b{bits}", t * 2), (f"abs.s{bits}", t * 2), (f"selp.b{bits}", t * 3 + "p")]
        yield from [(f"bfe.{sign}{bits}", t * 2, ", 21, 9") for sign in "su"]
        yield f"bfi.b{bits}", t * 3, ", 27, 9"
    for mode in ["wrap", "clamp"]:
        yield from [(f"shf.{side}.{mode}.b32", "rrrr") for side in "lr"]
        yield from [(f"bmsk.{mode}.b32", "rrr"), (f"szext.{mode}.s32", "rrr")]
    yield from [("bfe.s32", "rrrr"), ("bfe.u32", "rrrr"), ("bfi.b32", "rrrrr"), ("shl.b16", "hhr")]
    yield from [("prmt.b32", "rrrr"), ("lop3.b32", "rrrr", ", 0xCA"), ("dp4a.s32.u32", "rrrr")]
    yield from [("add.s16x2", "rrr"), ("max.relu.s32", "rrr"), ("add.sat.s32", "rrr")]


def float_forms():
    for name in [*FLOATS, "f16x2", "bf16x2"]:
        t = letter_of(name)
        for rounding in ROUNDINGS if name in ("f32", "f64") else ["rn"]:
            yield from [(f"{opcode}.{rounding}.{name}", t * 3) for opcode in ["add", "mul"]]
            yield f"fma.{rounding}.{name}", t * 4
        yield from [(f"{opcode}.{name}", t * 3) for opcode in ["sub.rn", "min", "max"]]
        yield from [(f"{opcode}.{name}", t * 2) for opcode in ["neg", "abs"]]
        if name != "f64":
            yield from [(f"{opcode}.NaN.{name}", t * 3) for opcode in ["min", "max"]]
        if name in FLOATS:
            yield from [(f"setp.{test}.{name}", "p" + t * 2) for test in ["lt", "ne", "geu", "neu", "nan"]]
        if name in ("f32", "f64"):
            yield from [(f"div.rn.{name}", t * 3), (f"sqrt.rn.{name}", t * 2), (f"rcp.rn.{name}", t * 2)]
            yield from [(f"copysign.{name}", t * 3), (f"testp.normal.{name}", "p" + t)]
    yield from [("add.rn.ftz.f32", "rrr"), ("fma.rn.sat.f32", "rrrr"), ("fma.rn.relu.bf16x2", "rrrr")]


def conversion_forms():
    for integer, real in itertools.product(INTEGERS, FLOATS):
        for rounding in ROUNDINGS if real == "f32" else ["rn", "rz"]:
            yield f"cvt.{rounding}.{real}.{integer}", letter_of(real) + letter_of(integer)
            yield f"cvt.{rounding}i.{integer}.{real}", letter_of(integer) + letter_of(real)
    for to, source in [("s8", "s32"), ("u8", "s32"), ("s32", "u64"), ("u64", "s16")]:
        yield from [(f"cvt{sat}.{to}.{source}", letter_of(to) + letter_of(source)) for sat in ["", ".sat"]]
    for narrow, wide in [("f16", "f32"), ("bf16", "f32"), ("f16", "f64"), ("bf16", "f64"), ("f32", "f64")]:
        yield from [
            (f"cvt.{mode}.{narrow}.{wide}", letter_of(narrow) + letter_of(wide)) for mode in ["rn", "rz"]
        ]
        yield f"cvt.{wide}.{narrow}", letter_of(wide) + letter_of(narrow)
    yield from [(f"cvt.{rounding}i.f32.f32", "rr") for rounding in ROUNDINGS]
    for pair in ["f16x2", "bf16x2"]:
        yield from [(f"cvt.rn{option}.{pair}.f32", "rrr") for option in ["", ".relu", ".satfinite"]]
    for pair in ["e4m3x2", "e5m2x2"]:
        yield from [(f"cvt.rn.satfinite.{pair}.f32", "hrr"), (f"cvt.rn.satfinite.{pair}.f16x2", "hr")]
        yield f"cvt.rn.f16x2.{pair}", "rh"
    yield from [(f"cvt.{rounding}.tf32.f32", "rr") for rounding in ["rna", "rn", "rz"]]
    yield from [
        ("cvt.rni.f64.f64", "dd"),
        ("cvt.sat.f32.f32", "rr"),
        ("cvt.rzi.s8.f32", "hr"),
        ("cvt.s64.s32", "dr"),
    ]


def warp_forms():
    for mode in ["up", "down", "bfly", "idx"]:
        for limits in [0, 31, 0x1800, 0x181F]:
            yield f"shfl.sync.{mode}.b32", "rrr", f", {limits}, -1"
    yield from [(f"vote.sync.{mode}.pred", "pp", ", -1") for mode in ["all", "any", "uni"]]
    yield "vote.sync.ballot.b32", "rp", ", -1"
    yield from [(f"redux.sync.{form}", "rr", ", -1") for form in ["add.s32", "min.s32", "max.u32", "xor.b32"]]


def scalar_probes():
    for form in itertools.chain(integer_forms(), float_forms(), conversion_forms(), warp_forms()):
        yield form[0] + "".join(form[2:]), lambda form=form: scalar_probe(*form)
