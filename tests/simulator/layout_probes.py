"""Probes of the instructions that have a layout: matrix loads and products, and the TMA.

Products take small integers, so that every sum is exact and the order of additions does not show.
"""

import itertools
import random
import struct
from functools import cache, partial

from cuda_driver import Launch, TensorMap
from ptx_text import dump_shared, fill_shared, kernel, load_registers, registers, store_registers, wait_for

SHARED = 32768
BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8}
SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
SMALL_FP8 = {"e4m3": [0x00, 0x38, 0x40, 0xB8, 0xC0], "e5m2": [0x00, 0x3C, 0x40, 0xBC, 0xC0]}  # 0, ±1, ±2


def encode(type_name, generator):
    if type_name in SMALL_FP8:
        return bytes([generator.choice(SMALL_FP8[type_name])])
    if type_name in ("s8", "u8", "s32"):
        return generator.randbytes(4)
    value = generator.randrange(-4, 5)
    single = struct.unpack("<I", struct.pack("<f", value))[0]
    if type_name == "tf32":  # the low bits must be dropped, not rounded
        return struct.pack("<I", single | (generator.getrandbits(13) if value else 0))
    return {"f16": struct.pack("<e", value), "bf16": struct.pack("<H", single >> 16)}.get(
        type_name, struct.pack("<I", single)
    )


@cache
def elements(type_name, size, seed=0):
    generator = random.Random(seed)
    data = bytearray()
    while len(data) < size:
        data += encode(type_name, generator)
    return bytes(data)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def move_matrices(opcode, count, transposed):
    instruction = f"{opcode}.sync.aligned.m8n8.x{count}{'.trans' if transposed else ''}.shared.b16"
    rows = "mul.lo.u32 %place, %thread, 208; and.b32 %place, %place, 1023; add.u32 %place, %place, %shared;"
    if opcode == "ldmatrix":
        steps = [rows, f"{instruction} {registers(0, count)}, [%place];", store_registers(0, count, 32)]
    else:
        steps = [load_registers(0, count, 32, 1024), rows, f"{instruction} [%place], {registers(0, count)};"]
        steps += ["bar.sync 0;", dump_shared(1024, 32)]
    return Launch(
        kernel("\n".join([fill_shared(1024, 32), *steps])), [bytes(1024), noise(2048)], shared_bytes=1024
    )


def mma(depth, result, left, right):
    halves = depth * BITS[left] // 128
    sums = 2 if result == "f16" else 4
    operands = [registers(10, sums), registers(0, 2 * halves), registers(4, halves), registers(6, sums)]
    product = (
        f"mma.sync.aligned.m16n8k{depth}.row.col.{result}.{left}.{right}.{result} {', '.join(operands)};"
    )
    body = "\n".join([load_registers(0, 10, 32), product, store_registers(10, sums, 32)])
    data = elements(left, 512, 1) + elements(right, 256, 2) + elements(result, 512, 3)
    return Launch(kernel(body), [bytes(512), data])


def descriptor(register, start, swizzle, leading, stride, base_row=0):
    bits = leading >> 4 << 16 | stride >> 4 << 32 | base_row << 49 | SWIZZLE_CODES[swizzle] << 62
    return f"""add.u32 %place, %shared, {start}; bfe.u32 %place, %place, 4, 14;
cvt.u64.u32 {register}, %place; or.b64 {register}, {register}, {bits};"""


def wgmma(type_name, swizzle, *, result=None, columns=32, from_registers=False, transposed=(0, 0), **options):
    """The offsets in the descriptors are not the dense ones, so that each shows where it is used."""
    result = result or ("s32" if type_name in ("s8", "u8") else "f32")
    sums = columns // (4 if result == "f16" else 2)
    start, base_row = options.get("start", 0), options.get("base_row", 0)
    operands = [registers(4, sums), registers(0, 4) if from_registers else "%d0", "%d1", "%p0"]
    if result != "s32":
        operands += [str(options.get("scale", 1)), "1"]
    if BITS[type_name] == 16:
        operands += map(str, transposed[from_registers:])
    shape = f"m64n{columns}k{256 // BITS[type_name]}"
    steps = [
        fill_shared(SHARED, 128),
        load_registers(0, 4 + sums, 128, SHARED),
        descriptor("%d0", start, swizzle, 3072, 2048, base_row),
        descriptor(
            "%d1",
            4096 + start,
            swizzle,
            3072 if columns <= 32 else 1024,
            2048 if columns <= 32 else 512,
            base_row,
        ),
        f"setp.ne.u32 %p0, {options.get('accumulates', 1)}, 0;",
        "wgmma.fence.sync.aligned;",
        f"wgmma.mma_async.sync.aligned.{shape}.{result}.{type_name}.{type_name}",
        ", ".join(operands) + ";",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
        store_registers(4, sums, 128),
    ]
    data = elements(type_name, SHARED + 2048) + elements(result, 512 * sums, 1)
    return Launch(kernel("\n".join(steps)), [bytes(512 * sums), data], 128, shared_bytes=SHARED)


def tensor_map(place, element_bytes, lengths, box, swizzle):
    strides = [-(-lengths[0] * element_bytes // 16) * 16 + 16]
    for length in lengths[1:]:
        strides.append(strides[-1] * length)
    return TensorMap(place, element_bytes, lengths, strides[:-1], box, swizzle)


def box_operand(start):
    return f"[%map, {{{', '.join(map(str, start))}}}]"


def tma_load(element_bytes, lengths, box, start, swizzle=0, offset=0):
    size = element_bytes
    for side in box:
        size *= side
    barrier = "%shared+8192"
    body = f"""@%first mbarrier.init.shared::cta.b64 [{barrier}], 1;
{fill_shared(8192, 32)}
@%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [{barrier}], {size};
@%first cp.async.bulk.tensor.{len(box)}d.shared::cluster.global.mbarrier::complete_tx::bytes
    [%shared+{offset}], {box_operand(start)}, [{barrier}];
{wait_for(barrier, 0)}
{dump_shared(8192, 32)}"""
    arguments = [bytes(8192), noise(65536), tensor_map(1, element_bytes, lengths, box, swizzle)]
    return Launch(kernel(body, tensor_map=True), arguments, shared_bytes=8200)


def tma_store(element_bytes, lengths, box, start, swizzle=0, offset=0):
    body = f"""{fill_shared(8192, 32)}
@%first cp.async.bulk.tensor.{len(box)}d.global.shared::cta.bulk_group
    {box_operand(start)}, [%shared+{offset}];
cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    arguments = [bytes(65536), noise(8192), tensor_map(0, element_bytes, lengths, box, swizzle)]
    return Launch(kernel(body, tensor_map=True), arguments, shared_bytes=8192)


def matrix_probes():
    for form in itertools.product(["ldmatrix", "stmatrix"], [1, 2, 4], [False, True]):
        yield f"{form[0]} x{form[1]}{' trans' * form[2]}", partial(move_matrices, *form)
    for name, bits in BITS.items():
        result = "s32" if name in ("s8", "u8") else "f32"
        for depth in [256 // bits] if name in SMALL_FP8 else [128 // bits, 256 // bits]:
            yield f"mma k{depth} {name}", partial(mma, depth, result, name, name)
    for form in [(16, "f16", "f16", "f16"), (32, "s32", "s8", "u8"), (32, "f32", "e4m3", "e5m2")]:
        yield "mma k{} {} {} {}".format(*form), partial(mma, *form)


def wgmma_probes():
    for name, swizzle in itertools.product(BITS, SWIZZLE_CODES):
        yield f"wgmma {name} swizzle {swizzle}", partial(wgmma, name, swizzle)
    for name in BITS:
        yield f"wgmma {name} from registers", partial(wgmma, name, 128, from_registers=True)
    variations = {
        "A transposed": {"transposed": (1, 0)},
        "B transposed": {"transposed": (0, 1)},
        "wide": {"columns": 256},
        "wide and transposed": {"columns": 128, "transposed": (0, 1), "from_registers": True},
        "at byte 32": {"start": 32},
        "at row 3": {"start": 384},
        "at row 3 with a base": {"start": 384, "base_row": 3},
        "transposed at byte 32": {"start": 32, "transposed": (1, 1)},
        "transposed at byte 64": {"start": 64, "transposed": (0, 1), "columns": 24},
    }
    for (label, options), swizzle in itertools.product(variations.items(), SWIZZLE_CODES):
        yield f"wgmma swizzle {swizzle} {label}", partial(wgmma, "bf16", swizzle, **options)
    yield "wgmma into f16", partial(wgmma, "f16", 64, result="f16")
    yield "wgmma negated", partial(wgmma, "f16", 64, scale=-1, columns=8)
    yield "wgmma afresh", partial(wgmma, "s8", 64, accumulates=0)


def tma_probes():
    boxes = {
        "1 axis": (4, [100], [64], [48]),
        "3 axes": (2, [40, 9, 5], [16, 4, 3], [32, 7, 3]),
        "4 axes": (1, [70, 5, 4, 3], [32, 2, 3, 2], [16, 1, 2, 0]),
        "5 axes": (8, [6, 3, 4, 3, 4], [4, 2, 2, 2, 3], [4, 2, 1, 0, 2]),
        "a ragged edge": (2, [21, 9], [16, 8], [16, 4]),
    }
    for swizzle in (32, 64, 128):
        boxes[f"swizzle {swizzle}"] = (2, [200, 50], [swizzle // 2, 24], [176, 30], swizzle)
        boxes[f"swizzle {swizzle} at row 3"] = (2, [200, 50], [swizzle // 2, 24], [8, 3], swizzle, 384)
        boxes[f"swizzle {swizzle} with short rows"] = (2, [200, 50], [swizzle // 4, 24], [8, 3], swizzle)
    for label, box in boxes.items():
        yield f"tma load, {label}", partial(tma_load, *box)
        yield f"tma store, {label}", partial(tma_store, *box)
    yield "tma load, before the start", partial(tma_load, 2, [40, 9], [32, 8], [-8, -3])


def fault_probes():
    """The hardware may stop at these, which leaves the process without a GPU."""
    yield "tma load, misaligned coordinate", partial(tma_load, 2, [40, 9], [16, 8], [3, 0])
    yield "tma store, misaligned coordinate", partial(tma_store, 2, [40, 9], [16, 8], [3, 0])
    yield "tma store, before the start", partial(tma_store, 2, [40, 9], [16, 8], [0, -3])
    yield "tma load, misaligned destination", partial(tma_load, 2, [40, 9], [16, 8], [0, 0], 0, 64)


def layout_probes():
    return itertools.chain(matrix_probes(), wgmma_probes(), tma_probes())
