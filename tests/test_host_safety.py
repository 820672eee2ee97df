"""A kernel stays inside its tensors, however large, and the library leaves its host as it found it."""

import ctypes
import mmap
import os
import resource
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, target_options

import tilecc

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

# The full counts take minutes.
CYCLES = int(os.environ.get("TILE_TEST_CYCLES", "150"))
LAUNCHES = int(os.environ.get("TILE_TEST_LAUNCHES", "200000"))

ADD_ONE = """
def add_one(x: f32[N]) -> f32[N]:
    y = empty((N,), f32)
    for n in grid(tiles(N)):
        y[n] = x[n] + 1
    return y
"""

FAR = """
def total(x: u8[N]) -> i64[1]:
    y = zeros((1,), i64)
    for n in grid(tiles(N, size=16384)):
        atomic_add(y[0], sum(x[n]).to(i64))
    return y

def last_rows(x: u8[M, N]) -> i32[N]:
    return sum(x[M - 2 : M, :], axis=0)

def mark(x: inout[u8[N]], places: i64[P]):
    for p in grid(tiles(P)):
        x[places[p]] += 1

def product(a: f32[M, K], b: f32[K, N]) -> f32[M, N]:
    return a @ b + sum(a, axis=1, keepdims=True)
"""

WHOLE = """
def linear(x: T[M, K], w: T[N, K]) -> f32[M, N]:
    return x @ w.T

def outer(x: T[M, K], w: T[N, K]) -> T[M, N]:
    return x @ w.T

def centred(x: T[M, N]) -> T[M, N]:
    return x - max(x, axis=1, keepdims=True)

def running(x: T[M, N]) -> T[M, N]:
    return cumsum(x, axis=1)

def transposed(x: T[M, N]) -> T[N, M]:
    return x.T

def columns(x: T[M, N]) -> f32[N]:
    return sum(x, axis=0)
"""


def in_child(work):
    """Runs `work` in a forked process, so that a crash or a changed limit ends with it."""
    child = os.fork()
    if child == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def between_guards(array, at_end):
    """A copy that starts or ends at a page which cannot be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + pages):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (pages - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("name", ["cpu", "avx2"])
@pytest.mark.parametrize(
    ("file", "kernel", "shapes"),
    [
        ("softmax", "softmax_tiled", [(3, 781)]),
        ("layer_norm", "layer_norm", [(5, 7), (7,), (7,)]),
        ("matmul", "matmul", [(13, 67), (67, 35)]),
        ("matmul", "matmul_blocks", [(1, 3), (3, 130)]),
        ("scan", "row_cumsum", [(3, 1001)]),
        ("attention", "flash_attention", [(1, 2, 5, 24), (1, 1, 19, 24), (1, 1, 19, 24)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tensors_between_guard_pages(name, file, kernel, shapes, dtype):
    target_options(name)
    path = ROOT / f"examples/tour/{file}.tile"
    arrays = [np.random.default_rng(0).standard_normal(shape).astype(dtype) for shape in shapes]
    expected = tilecc.load(path, target="interp")[kernel](*arrays)

    def call_at_both_ends():
        compiled = tilecc.load(path, target=name)[kernel]
        for at_end in (False, True):
            out = between_guards(np.zeros_like(expected), at_end)
            compiled(*(between_guards(array, at_end) for array in arrays), out=out)
            np.testing.assert_allclose(out, expected, rtol=0.01, atol=0.01)

    in_child(call_at_both_ends)


@pytest.fixture(params=["cpu", "cuda"])
def huge_zeros(request):
    """Makes a PyTorch tensor of zero bytes. On the CPU, the pages that are never written take no memory."""
    target_options(request.param)
    torch = pytest.importorskip("torch")
    if request.param == "cuda":
        return lambda size: torch.zeros(size, dtype=torch.uint8, device="cuda")
    no_reserve = 0x4000
    return lambda size: torch.frombuffer(
        mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve), dtype=torch.uint8
    )


@pytest.mark.parametrize("size", [2**31 + 4096, 2**32 + 4096])
def test_tensors_past_32_bits(huge_zeros, size):
    torch, ops, x = pytest.importorskip("torch"), tilecc.compile(FAR), huge_zeros(size)
    places = [5, 2**31 - 1, 2**31, size - 4096 + 5, size - 1]
    ops.mark(x, torch.tensor([*places, size, size + 2**32], device=x.device))
    assert [x[place].item() for place in places] == [1] * len(places)
    assert ops.total(x).item() == len(places)
    rows = x.view(-1, 2048)
    assert ops.last_rows(rows).tolist() == rows[-2:].sum(0).tolist()


@pytest.mark.parametrize("strides", [(2**29 + 1, 1), (1, 2**29), (2**30, 2**27), (2**31, 1)])
def test_small_views_with_huge_strides(huge_zeros, strides):
    torch = pytest.importorskip("torch")
    shape = (3, 5)
    extent = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    a = huge_zeros(4 * extent).view(torch.float32).as_strided(shape, strides)
    a.copy_(torch.arange(15).view(shape))
    dense = a.contiguous()
    assert (
        tilecc.compile(FAR).product(a, a.T).tolist()
        == (dense @ dense.T + dense.sum(1, keepdim=True)).tolist()
    )


@pytest.mark.parametrize("rows", [2**19 + 8, 2**20 + 8])
def test_the_fast_paths_of_a_gpu_past_32_bits(rows):
    """Every element is read or written, so this is too much for a CPU's tests."""
    target_options("cuda")
    torch, ops = pytest.importorskip("torch"), tilecc.compile(WHOLE)
    x, w = (
        torch.empty((length, 4096), dtype=torch.bfloat16, device="cuda").random_(-2, 3)
        for length in (rows, 128)
    )
    ends = torch.tensor([0, 2**19 - 1, 2**19, rows - 9, rows - 8, rows - 1], device="cuda")
    some = x[ends].double()
    assert torch.equal(ops.linear(x, w)[ends].double(), some @ w.double().T)
    assert torch.equal(
        ops.outer(x[:, :64], x[:4096, :64])[ends], (some[:, :64] @ x[:4096, :64].double().T).to(x.dtype)
    )
    assert torch.equal(ops.centred(x)[ends].double(), some - some.amax(1, keepdim=True))
    assert torch.equal(ops.running(x)[ends], some.cumsum(1).to(x.dtype))
    assert torch.equal(ops.transposed(x)[:, ends].T.double(), some)
    assert torch.equal(ops.columns(x), sum(part.sum(0, dtype=torch.float32) for part in x.split(2**16)))


def add_one_is_right(kernel, length=1 << 20):
    return np.array_equal(kernel(np.arange(length, dtype=np.float32)), np.arange(length) + 1)


def test_a_forked_child_compiles_and_runs():
    """The parent's thread pool is running, and another of its threads is in the middle of launches."""
    kernel, stop = tilecc.compile(ADD_ONE).add_one, threading.Event()
    assert add_one_is_right(kernel)

    def keep_launching():
        while not stop.is_set():
            add_one_is_right(kernel)

    def use_old_and_new_kernels():
        assert add_one_is_right(kernel)
        assert add_one_is_right(tilecc.compile(ADD_ONE, settings={"cache": 0}).add_one)

    thread = threading.Thread(target=keep_launching)
    thread.start()
    try:
        for _ in range(5):
            in_child(use_old_and_new_kernels)
    finally:
        stop.set()
        thread.join()


def memory_in_use():
    """Pages that are mapped, and pages that are resident."""
    with open("/proc/self/statm") as statm:
        return np.array(statm.read().split()[:2], np.int64) * mmap.PAGESIZE


def growth(step, count):
    for _ in range(count // 3):
        step()
    before = memory_in_use()
    for _ in range(count):
        step()
    return int(max(memory_in_use() - before))


def test_compiling_and_freeing_leaves_memory_flat():
    def cycle():
        assert add_one_is_right(tilecc.compile(ADD_ONE, settings={"cache": 0}).add_one, 100)

    def measure():
        grown = growth(cycle, CYCLES)
        print(f"{CYCLES} cycles: {grown} bytes")
        assert grown < 500_000

    in_child(measure)


def test_launching_leaves_memory_flat():
    kernel, x = tilecc.compile(ADD_ONE).add_one, np.ones(100, np.float32)
    assert growth(lambda: kernel(x), LAUNCHES) < 500_000


def test_out_of_memory_is_a_status():
    source = """
def smoothed(x: f32[N], copies: int) -> f32[N]:
    scratch = empty((copies, N), f32)
    for c, n in grid(copies, tiles(N)):
        scratch[c, n] = x[n]
    return scratch[copies - 1, :]
"""

    def run_out_and_go_on():
        kernel, x = tilecc.compile(source).smoothed, np.arange(1024, dtype=np.float32)
        limit = int(memory_in_use()[0]) + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        with pytest.raises(MemoryError):
            kernel(x, 2**22)
        assert np.array_equal(kernel(x, 3), x)

    in_child(run_out_and_go_on)


@pytest.mark.skipif(b"libLLVM.so" in Path("/proc/self/maps").read_bytes(), reason="needs the static LLVM")
def test_out_of_memory_while_compiling_is_a_status():
    def run_out_at_each_step():
        x, statuses = np.arange(100, dtype=np.float32), 0
        unlimited = resource.getrlimit(resource.RLIMIT_AS)
        for room in range(0, 2**23, 2**18):
            kernel = tilecc.compile(ADD_ONE, settings={"cache": 0}).add_one
            resource.setrlimit(resource.RLIMIT_AS, (int(memory_in_use()[0]) + room, unlimited[1]))
            try:
                kernel(x)
            except MemoryError:
                statuses += 1
            resource.setrlimit(resource.RLIMIT_AS, unlimited)
            assert np.array_equal(kernel(x), x + 1)
        assert 1 < statuses < 32

    in_child(run_out_at_each_step)


LONG_CHAIN = """
def chain(x: i32[N]) -> i32[N]:
    h = x
    for s in unroll(2500):
        h = h * 3 + s
    return h
"""


def test_a_long_chain_compiles_on_a_thread_with_a_small_stack(tmp_path):
    x = expected = np.arange(100, dtype=np.int32)
    for step in range(2500):
        expected = expected * 3 + step

    def compile_on_a_thread():
        threading.stack_size(2**17)
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(lambda: tilecc.compile(LONG_CHAIN, settings={"cache": 0}).chain(x))
        assert np.array_equal(result.result(), expected)

    in_child(compile_on_a_thread)
    (tmp_path / "chain.tile").write_text(LONG_CHAIN)
    command = [BUILD / "bin/tilecc", tmp_path / "chain.tile", "--emit", "asm"]
    assert "chain" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("hint", ["warps=-1", "stages=10**6", "warps=2.5", "colour=1"])
def test_an_invalid_hint_is_a_status(hint):
    module = tilecc.compile(ADD_ONE + ADD_ONE.replace("add_one", "hinted").replace("(N))", f"(N), {hint})"))
    with pytest.raises(tilecc.CompileError, match=hint.partition("=")[0]):
        module.hinted(np.ones(4, np.float32))
    assert add_one_is_right(module.add_one)


def test_a_real_gpu_refuses_and_goes_on():
    """tests/unit/driver_errors_test.c fails every call of a simulated driver in turn."""
    target_options("cuda")
    torch, library = pytest.importorskip("torch"), ctypes.CDLL(str(BUILD / "lib/libtile.so"))
    x = torch.arange(1000.0, device="cuda")
    kernel = tilecc.compile(ADD_ONE).add_one
    library.tile_status_message.restype = ctypes.c_char_p
    first_gpu, word = ctypes.c_int64(2), ctypes.c_void_p()
    refusals = {
        b"out of memory": (library.tile_memory_allocate, ctypes.c_size_t(2**50), ctypes.byref(word)),
        b"cuMemcpyDtoH_v2 failed": (
            library.tile_memory_download,
            ctypes.byref(word),
            ctypes.c_void_p(4096),
            ctypes.c_size_t(8),
        ),
    }
    for cause, (function, *arguments) in refusals.items():
        function.restype = ctypes.c_void_p
        assert cause in library.tile_status_message(ctypes.c_void_p(function(first_gpu, *arguments)))
        assert torch.equal(kernel(x), x + 1)
