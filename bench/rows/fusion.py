"""The chains of examples/fusion, against the same chains under torch.compile."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from bench.harness import Bench, Contest, Sizes, nbytes, rows, tensors_of


@dataclass(frozen=True)
class Chain:
    file: str
    reference: Callable[..., Any]
    inputs: Callable[..., list[Any]]  # from a Bench and the sizes
    on_gpu: Sizes
    on_cpu: Sizes


CHAINS: dict[str, Chain] = {}


def chain(file: str, inputs: Callable[..., list[Any]], **sizes: tuple[int, int]) -> Callable[[Any], Any]:
    """Each size is given for a GPU and for a CPU."""

    def add(reference: Callable[..., Any]) -> Any:
        on_gpu, on_cpu = ({name: pair[side] for name, pair in sizes.items()} for side in (0, 1))
        CHAINS[reference.__name__] = Chain(file, reference, inputs, on_gpu, on_cpu)
        return reference

    return add


def tensors(*specifications: str) -> Callable[..., list[Any]]:
    """Random tensors by their axes, as in "M K". After a slash comes the count that a weight is scaled by."""

    def make(bench: Bench, **sizes: int) -> list[Any]:
        def length(word: str) -> int:
            return math.prod(sizes.get(factor) or int(factor) for factor in word.split("*"))

        def one(axes: str, fan_in: str = "1") -> Any:
            if axes.startswith("ids"):
                return bench.randint(0, length(fan_in), *map(length, axes.split()[1:]))
            return bench.randn(*map(length, axes.split())) * length(fan_in) ** -0.5

        return [one(*each.split("/")) for each in specifications]

    return make


# Linear layers


@chain("linear", tensors("M K", "N K/K", "N"), M=(8192, 512), N=(4096, 1024), K=(1024, 256))
def linear_gelu(x: Any, w: Any, bias: Any) -> Any:
    return F.gelu(F.linear(x, w, bias))


@chain(
    "linear", tensors("B S K", "N K/K", "N", "B S N"), B=(8, 2), S=(1024, 256), N=(1024, 256), K=(4096, 1024)
)
def linear_residual(x: Any, w: Any, bias: Any, residual: Any) -> Any:
    return F.linear(x, w, bias) + residual


@chain("linear", tensors("M K", "N K/K", "N", "N", "N"), M=(32768, 2048), N=(256, 256), K=(1024, 256))
def linear_relu_norm(x: Any, w: Any, bias: Any, gain: Any, shift: Any) -> Any:
    return F.layer_norm(F.linear(x, w, bias).relu(), gain.shape, gain, shift)


@chain("linear", tensors("M K", "N K/K", "N K/K"), M=(4096, 256), N=(4096, 1024), K=(2048, 512))
def gated_linear(x: Any, gate: Any, up: Any) -> Any:
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


@chain("linear", tensors("M D", "H D/D", "D H/H"), M=(65536, 2048), D=(128, 128), H=(512, 512))
def mlp(x: Any, w1: Any, w2: Any) -> Any:
    return F.linear(F.linear(x, w1).relu(), w2)


@chain("linear", tensors("M K", "K", "N K/K"), M=(4096, 256), N=(4096, 1536), K=(4096, 512))
def norm_linear(x: Any, gain: Any, w: Any) -> Any:
    return F.linear(F.rms_norm(x, gain.shape, gain, 1e-5), w)


@chain("linear", tensors("M K", "N K"), M=(16384, 2048), N=(64, 64), K=(2048, 512))
def linear_softmax(x: Any, w: Any) -> Any:
    return (F.linear(x, w) * x.shape[1] ** -0.5).softmax(1)


@chain("linear", tensors("M K", "N K"), M=(65536, 2048), N=(4096, 1024), K=(128, 128))
def nearest_centre(x: Any, centres: Any) -> Any:
    return x.float().square().sum(1) + (centres.float().square().sum(1) - 2 * (x @ centres.T)).amin(1)


# Convolutions, channels last


def convolve(x: Any, w: Any, groups: int = 1) -> Any:
    return F.conv2d(x.permute(0, 3, 1, 2), w, padding=1, groups=groups).permute(0, 2, 3, 1)


def with_filters_first(make: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Stores the weights in the order that PyTorch's convolutions want, and gives both sides that memory."""

    def inputs(bench: Bench, **sizes: int) -> list[Any]:
        x, w, *rest = make(bench, **sizes)
        return [x, w.movedim(-1, 0).contiguous().movedim(0, -1), *rest]

    return inputs


IMAGES = {"B": (32, 2), "H": (56, 28), "W": (56, 28)}


@chain(
    "convolution",
    with_filters_first(tensors("B H W C", "3 3 C F/9*C", "F", "F")),
    **IMAGES,
    C=(128, 64),
    F=(128, 128),
)
def conv_norm_relu(x: Any, w: Any, gain: Any, shift: Any) -> Any:
    return (convolve(x, w.permute(3, 2, 0, 1)) * gain + shift).relu()


@chain(
    "convolution",
    with_filters_first(tensors("B 2*H 2*W C", "3 3 C F/9*C", "F")),
    **IMAGES,
    C=(64, 32),
    F=(128, 64),
)
def conv_bias_pool(x: Any, w: Any, bias: Any) -> Any:
    active = (convolve(x, w.permute(3, 2, 0, 1)) + bias).relu()
    return F.max_pool2d(active.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


@chain("convolution", tensors("B H W C", "3 3 C/9", "C"), **IMAGES, C=(256, 256))
def depthwise_silu(x: Any, w: Any, bias: Any) -> Any:
    return F.silu(convolve(x, w.permute(2, 0, 1)[:, None], groups=x.shape[3]) + bias)


@chain("convolution", tensors("B H W C", "C"), B=(128, 8), H=(28, 28), W=(28, 28), C=(512, 256))
def relu_average_pool(x: Any, bias: Any) -> Any:
    return (x + bias).relu().mean((1, 2))


# Normalisations


@chain("normalization", tensors("M N", "M N", "N"), M=(16384, 512), N=(4096, 2048))
def add_rms_norm(x: Any, residual: Any, gain: Any) -> Any:
    total = x + residual
    return total, F.rms_norm(total, gain.shape, gain, 1e-5)


@chain("normalization", tensors("B S N", "B N", "B N"), B=(16, 4), S=(1024, 256), N=(1152, 1152))
def adaptive_norm(x: Any, scale: Any, shift: Any) -> Any:
    return F.layer_norm(x, x.shape[2:]) * (1 + scale[:, None]) + shift[:, None]


@chain("normalization", tensors("B 32*C H W", "32*C", "32*C"), B=(32, 4), C=(8, 8), H=(64, 32), W=(64, 32))
def group_norm_silu(x: Any, gain: Any, shift: Any) -> Any:
    return F.silu(F.group_norm(x, 32, gain, shift))


@chain("normalization", tensors("M N", "N", "N"), M=(131072, 8192), N=(256, 256))
def batch_norm_relu(x: Any, gain: Any, shift: Any) -> Any:
    return F.batch_norm(x, None, None, gain, shift, training=True).relu()


@chain(
    "normalization", tensors("ids M/V", "V N", "M N", "N"), M=(32768, 1024), N=(1024, 1024), V=(32000, 8000)
)
def embedding_norm(ids: Any, table: Any, position: Any, gain: Any) -> Any:
    return F.layer_norm(table[ids] + position, gain.shape, gain)


@chain("normalization", tensors("B H S S"), B=(8, 1), H=(16, 8), S=(1024, 512))
def causal_softmax(x: Any) -> Any:
    place = torch.arange(x.shape[-1], device=x.device)
    return (x * 0.125).masked_fill(place[:, None] < place, -math.inf).softmax(-1)


@chain("normalization", tensors("S H 2*D", "2*D", "S D", "S D"), S=(16384, 512), H=(32, 16), D=(64, 64))
def norm_rotate(x: Any, gain: Any, cosine: Any, sine: Any) -> Any:
    first, second = F.rms_norm(x, gain.shape, gain, 1e-5).chunk(2, 2)
    c, s = cosine[:, None], sine[:, None]
    return torch.cat((first * c - second * s, second * c + first * s), 2)


@chain("normalization", tensors("M 2*N"), M=(8192, 512), N=(7168, 2048))
def silu_and_multiply(x: Any) -> Any:
    gate, up = x.chunk(2, 1)
    return F.silu(gate) * up


# Losses


@chain("loss", tensors("M V", "ids M/V"), M=(4096, 128), V=(50304, 16000))
def cross_entropy(logits: Any, label: Any) -> Any:
    return F.cross_entropy(logits.float(), label)


@chain("loss", tensors("M K", "V K", "ids M/V"), M=(16384, 256), V=(32000, 4000), K=(1024, 256))
def linear_cross_entropy(x: Any, w: Any, label: Any) -> Any:
    return F.cross_entropy(F.linear(x, w).float() * x.shape[1] ** -0.5, label, reduction="none")


@chain("loss", tensors("M V", "M V"), M=(8192, 256), V=(8192, 4096))
def kl_divergence(student: Any, teacher: Any) -> Any:
    log_p, log_q = teacher.float().log_softmax(1), student.float().log_softmax(1)
    return (log_p.exp() * (log_p - log_q)).sum(1)


@chain("loss", tensors("M N", "M N"), M=(8192, 512), N=(4096, 2048))
def huber_loss(x: Any, y: Any) -> Any:
    return F.huber_loss(x.float(), y.float())


@chain("loss", tensors("M N", "M N"), M=(32768, 1024), N=(1024, 1024))
def cosine_distance(x: Any, y: Any) -> Any:
    return 1 - F.cosine_similarity(x.float(), y.float())


# Attention


def with_window(bench: Bench, window: int, **sizes: int) -> list[Any]:
    return [*tensors("H S D", "H S D", "H S D")(bench, **sizes), window]


@chain("attention", with_window, H=(16, 4), S=(4096, 512), D=(128, 64), window=(512, 128))
def capped_window_attention(q: Any, k: Any, v: Any, window: int) -> Any:
    place = torch.arange(q.shape[1], device=q.device)
    behind = place[:, None] - place
    scores = 30 * torch.tanh(q @ k.mT * (q.shape[2] ** -0.5 / 30))
    return scores.masked_fill((behind < 0) | (behind >= window), -math.inf).softmax(-1) @ v


def with_slopes(bench: Bench, **sizes: int) -> list[Any]:
    slope = torch.arange(1, sizes["H"] + 1, device=bench.device) / 256
    return [*tensors("H S D", "H S D", "H S D")(bench, **sizes), slope]


@chain("attention", with_slopes, H=(32, 4), S=(2048, 512), D=(64, 64))
def alibi_attention(q: Any, k: Any, v: Any, slope: Any) -> Any:
    place = torch.arange(q.shape[1], device=q.device)
    scores = q @ k.mT * q.shape[2] ** -0.5 - slope[:, None, None] * (place[:, None] - place).abs()
    return scores.softmax(-1).to(v.dtype) @ v


@chain("attention", tensors("G R D", "G S D", "G S D"), G=(8, 4), R=(4, 4), S=(65536, 4096), D=(128, 128))
def decode_attention(q: Any, k: Any, v: Any) -> Any:
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]


@rows(cuda=[{"chain": name} for name in CHAINS], cpu=[{"chain": name} for name in CHAINS])
def fused(bench: Bench, chain: str) -> Contest:
    entry = CHAINS[chain]
    inputs = entry.inputs(bench, **(entry.on_gpu if bench.is_gpu else entry.on_cpu))
    ours = bench.call(bench.load(f"fusion/{entry.file}")[chain], *inputs)

    def in_single_precision() -> Any:
        wide = [x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
        return entry.reference(*wide)

    peers = {
        "torch.compile": functools.partial(torch.compile(entry.reference, dynamic=False), *inputs),
        "eager": functools.partial(entry.reference, *inputs),
    }
    is_product = entry.file in ("linear", "attention") or chain.startswith(("conv", "linear"))
    moved = 0 if is_product else nbytes(*filter(torch.is_tensor, inputs), *tensors_of(ours()))
    return Contest(ours, peers, expected=in_single_precision, bytes=moved)
