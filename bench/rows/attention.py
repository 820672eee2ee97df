"""Attention, forward."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.harness import Bench, Contest, rows, shapes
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
