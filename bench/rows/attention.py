"""Attention: forward, backward and decoding."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.harness import Bench, Contest, nbytes, rows, shapes
from bench.peers import triton_peer

TOKENS = 16384
LISTED = [
    (TOKENS // length, 2048 // width, length, width) for width in (128, 64) for length in (1024, 4096, 16384)
]


def contest(bench: Bench, entry: str, shape: tuple[int, int, int, int], causal: bool) -> Contest:
    q, k, v = (bench.randn(*shape) for _ in range(3))

    def vendor() -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if bench.is_gpu else SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    peers: dict[str, Any] = {"cudnn" if bench.is_gpu else "torch": vendor}
    peers |= triton_peer(bench, lambda triton: triton.attention(q, k, v, causal))
    ours = bench.call(bench.load("tour/attention")[entry], q, k, v, causal)
    return Contest(ours, peers, flops=q.numel() * shape[2] * (2 if causal else 4))


@rows(
    cuda=shapes("B H S D", *LISTED, causal=[False, True]),
    cpu=shapes("B H S D", (1, 8, 1024, 64), (1, 4, 2048, 128), causal=[False, True]),
)
def flash_attention(bench: Bench, B: int, H: int, S: int, D: int, causal: bool) -> Contest:
    return contest(bench, "flash_attention", (B, H, S, D), causal)


@rows(
    cuda=shapes("B H S D", (4, 16, 4096, 128), causal=[False, True]),
    cpu=shapes("B H S D", (1, 8, 1024, 64), causal=[False, True]),
)
def attention_formula(bench: Bench, B: int, H: int, S: int, D: int, causal: bool) -> Contest:
    return contest(bench, "attention", (B, H, S, D), causal)


def cudnn_attention(q: Any, k: Any, v: Any) -> Any:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


@rows(cuda=shapes("B H S D", (4, 16, 4096, 128)))
def attention_backward(bench: Bench, B: int, H: int, S: int, D: int) -> Contest:
    q, k, v, dy = (bench.randn(B, H, S, D) for _ in range(4))
    module = bench.load("attention/flash_attention")
    ours = bench.call(module.flash_attention_backward, dy, q, k, v, *module.flash_attention(q, k, v))
    leaves = [each.clone().requires_grad_() for each in (q, k, v)]
    y = cudnn_attention(*leaves)
    peers = {"cudnn": lambda: torch.autograd.grad(y, leaves, dy, retain_graph=True)}
    return Contest(ours, peers, flops=10 * q.numel() * S)


@rows(cuda=shapes("B H G S D", (8, 32, 8, 16384, 128), page=[0, 16, 128]))
def decode(bench: Bench, B: int, H: int, G: int, S: int, D: int, page: int) -> Contest:
    """With a page size, ours reads shuffled pages; cuDNN reads the same cache in one piece."""
    q, k, v = bench.randn(B, H, D), bench.randn(B, G, S, D), bench.randn(B, G, S, D)
    peers = {"cudnn": lambda: cudnn_attention(q[:, :, None], k, v)[:, :, 0]}
    if page:
        table = torch.randperm(B * S // page, device=bench.device)
        pages = [each.transpose(1, 2).reshape(-1, page, G, D)[table.argsort()] for each in (k, v)]
        lengths = torch.full((B,), S, dtype=torch.int32, device=bench.device)
        kernel = bench.load("attention/paged_attention").paged_attention
        ours = bench.call(kernel, q, *pages, table.view(B, -1).int(), lengths)
    else:
        ours = bench.call(bench.load("attention/flash_decode").flash_decode, q, k, v)
    return Contest(ours, peers, bytes=nbytes(k, v))
