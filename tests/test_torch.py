"""The Python package with PyTorch: tensors, streams, graphs, custom operators and several ranks."""

import os
import subprocess
import sys

import pytest
from harness import BUILD, ROOT

import tilecc

torch = pytest.importorskip("torch")
custom_op = pytest.importorskip("tilecc.torch").custom_op

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")

OPS = tilecc.compile("""
def gate(x: T[M, N], weight: T[N], gain: f32 = 2.0) -> T[M, N]:
    return sigmoid(x * weight * gain)

def gate_backward(dy: T[M, N], y: T[M, N], x: T[M, N], weight: T[N], gain: f32 = 1.0) -> (T[M, N], T[N]):
    inner = dy * y * (1 - y) * gain
    return inner * weight, sum(inner * x, axis=0)

def halves(x: T[M, 2 * H], every: int = 1) -> (T[cdiv(M, every), H], i32[M]):
    rows = arange(cdiv(M, every)) * every
    return x[rows, :H] - x[rows, H:], arange(M).to(i32)

def count_into(total: inout[f32[N]], x: f32[N]):
    total[...] += x

def two_passes(x: f32[N]) -> f32[N]:
    kept = empty((N,), f32)
    y = empty((N,), f32)
    for n in grid(tiles(N)):
        kept[n] = x[n] + 1
    for n in grid(tiles(N)):
        y[n] = kept[N - 1 - n]
    return y
""")
GATE = custom_op("tile_test::gate", OPS.gate, OPS.gate_backward)
HALVES = custom_op("tile_test::halves", OPS.halves)
COUNT_INTO = custom_op("tile_test::count_into", OPS.count_into)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def gate(x, weight):
    return torch.sigmoid(x.float() * weight.float() * 2).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_have_the_kind_and_device_of_the_inputs(device, dtype):
    x = torch.randn(33, 7, device=device, dtype=dtype).T[1:]
    weight = torch.nn.Parameter(torch.randn(33, device=device, dtype=dtype))
    y = OPS.gate(x, weight)
    assert type(y) is torch.Tensor
    torch.testing.assert_close(y, gate(x, weight.detach()))


def test_a_workspace(device):
    for size in (5, 5000, 0, 70):
        x = torch.randn(size, device=device)
        torch.testing.assert_close(OPS.two_passes(x), x.flip(0) + 1)


def test_tensors_that_hold_no_plain_memory_are_refused():
    pairs = torch.ones(3, dtype=torch.complex64)
    assert OPS.two_passes(pairs.imag).tolist() == [1, 1, 1]
    for x in (torch.ones(3, device="meta"), torch.ones(3).to_sparse(), pairs, pairs.conj().imag):
        with pytest.raises(tilecc.ArgumentError, match="argument `x`"):
            OPS.two_passes(x)


@needs_gpu
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(tilecc.ArgumentError, match=r"`weight` is on device cpu, but .* is on cuda:0"):
        OPS.gate(torch.ones(2, 3, device="cuda"), torch.ones(3))


@needs_gpu
def test_work_follows_the_current_stream():
    x = torch.zeros(1000, device="cuda")
    OPS.two_passes(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(4)
        assert OPS.two_passes(x).tolist() == [5] * 1000


@needs_gpu
def test_a_cuda_graph_replays_launches_and_operators():
    matmul = tilecc.load(ROOT / "examples/tour/matmul.tile").matmul
    x, weight = torch.zeros(256, 256, device="cuda"), torch.ones(256, device="cuda")

    def work():
        return OPS.two_passes(x[0]), GATE(x, weight), matmul(x.bfloat16(), x.bfloat16())

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = work()
    x.copy_(torch.randint(-2, 3, x.shape))
    graph.replay()
    torch.testing.assert_close(captured, (x[0].flip(0) + 1, gate(x, weight), (x @ x).bfloat16()))


def test_gradients(device):
    x = torch.randn(9, 20, device=device, requires_grad=True)
    weight = torch.randn(20, device=device, requires_grad=True)
    ours = torch.autograd.grad(GATE(x, weight).square().sum(), (x, weight))
    torch.testing.assert_close(ours, torch.autograd.grad(gate(x, weight).square().sum(), (x, weight)))


def test_operators_pass_pytorchs_own_checks(device):
    x = torch.randn(5, 8, device=device)
    torch.library.opcheck(GATE, (x.clone().requires_grad_(), x[0].clone().requires_grad_(), 0.5))
    torch.library.opcheck(HALVES, (x, 2))
    torch.library.opcheck(COUNT_INTO, (x[0].clone(), x[1].clone()))


def test_one_compiled_graph_serves_every_size(device):
    traces = []

    def backend(graph, inputs):
        traces.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def model(x, weight):
        difference, _ = HALVES(GATE(x, weight), 2)
        return difference.reshape(difference.shape[0] * difference.shape[1])

    for rows, columns in [(5, 8), (12, 22)]:
        x, weight = torch.randn(rows, columns, device=device), torch.randn(columns, device=device)
        left, right = gate(x, weight)[::2].chunk(2, 1)
        torch.testing.assert_close(model(x, weight), (left - right).flatten())
    assert len(traces) == 1


def test_a_backward_kernel_that_does_not_match_is_refused():
    with pytest.raises(tilecc.ArgumentError, match="gate_backward takes `dy`, which is not one of"):
        custom_op("tile_test::mismatched", OPS.gate, OPS.gate_backward, results=["z"])


def start_python(script, *arguments, **variables):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python"), **variables}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


RANK = """
import sys, tilecc, torch, torch.distributed as dist
path, meeting, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
dist.init_process_group("gloo", init_method="file://" + meeting, rank=rank, world_size=2)
a, b = torch.arange(64.0).view(8, 8), torch.arange(64.0).view(8, 8).T % 5
half = slice(4 * rank, 4 * rank + 4)
matmul = tilecc.load(path).matmul
dist.barrier()
c = matmul(a[:, half].contiguous(), b[half].contiguous())
dist.all_reduce(c)
print(torch.equal(c, a @ b))
dist.destroy_process_group()
"""


def test_two_ranks_share_one_cold_cache(tmp_path):
    arguments = ROOT / "examples/tour/matmul.tile", tmp_path / "meeting"
    variables = {"TILE_CACHE_DIR": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [start_python(RANK, *arguments, rank, **variables) for rank in range(2)]
    try:
        assert [rank.communicate(timeout=300)[0] for rank in ranks] == ["True\n"] * 2
    finally:
        for rank in ranks:
            rank.kill()
    assert len([path for path in (tmp_path / "cache").rglob("*") if path.is_file()]) == 1


def test_triton_compiles_in_the_same_process(tmp_path, monkeypatch):
    """Each has an LLVM of its own."""
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT)
    from bench.triton_peers import softmax_kernel

    signature = {"x": "*fp32", "y": "*fp32", "width": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(softmax_kernel, signature, {"BLOCK": 128})
    x = torch.randn(4, 100)
    for name in ("softmax", "softmax_tiled"):
        ours = tilecc.load(ROOT / "examples/tour/softmax.tile", settings={"cache": 0})[name]
        torch.testing.assert_close(ours(x), x.softmax(1))
        theirs = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
        assert ".entry softmax_kernel" in theirs.asm["ptx"]
