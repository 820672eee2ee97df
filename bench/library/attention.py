"""Attention, and the gated delta rule."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

from bench.harness import Work
from bench.library import Inputs, Problem, gradients, op, wide
from bench.library.matmul import uneven_starts


def heads(t: Inputs, B: int, H: int, G: int, Q: int, S: int, D: int) -> tuple[Any, Any, Any]:
    return t.normal(B, H, Q, D), t.normal(B, G, S, D), t.normal(B, G, S, D)


def visible(q: Any, k: Any, window: int | None = None) -> Any:
    """The causal mask, in which the last query sees the last key."""
    Q, S = q.shape[-2], k.shape[-2]
    behind = torch.arange(S - Q, S, device=q.device)[:, None] - torch.arange(S, device=q.device)
    return (behind >= 0) & (behind < (S if window is None else window))


def sdpa(q: Any, k: Any, v: Any, causal: bool = False, mask: Any = None) -> Any:
    if causal and q.shape[-2] != k.shape[-2]:
        causal, mask = False, visible(q, k)
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, enable_gqa=q.shape[-3] != k.shape[-3]
    )


def scores_of(q: Any, k: Any) -> Any:
    return wide(q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT) * q.shape[-1] ** -0.5


def weighted(weights: Any, v: Any) -> Any:
    return weights.to(v.dtype) @ v.repeat_interleave(weights.shape[1] // v.shape[1], 1)


def with_cudnn(t: Inputs, work: Work) -> dict[str, Work]:
    return {"cudnn": sdpa_kernel(SDPBackend.CUDNN_ATTENTION)(work)} if t.is_gpu else {}


def flex(
    q: Any, k: Any, v: Any, window: int, finish: Callable[..., Any] = lambda y: y, **options: Any
) -> dict[str, Work]:
    """FlexAttention, for as many queries as keys."""

    @functools.cache
    def prepared() -> Any:
        S = k.shape[2]
        mask = flex_attention.create_block_mask(
            lambda b, h, i, j: (i >= j) & (i - j < window), None, None, S, S, q.device
        )
        attend = functools.partial(flex_attention.flex_attention, block_mask=mask, enable_gqa=True, **options)
        return torch.compile(lambda: finish(attend(q, k, v)), dynamic=False)

    return {"compile flex": lambda: prepared()()}


def attention_flops(q: Any, keys: float) -> float:
    return float(4 * q.numel() * keys)


@op(
    "B H G Q S D causal",
    tests=[
        (2, 4, 2, 37, 70, 64, False),
        (1, 2, 1, 70, 37, 80, True),
        *((1, 2, 2, 33, 33, D, True) for D in (96, 128, 256)),
    ],
    cpu=[(1, 8, 2, 1024, 1024, 128, True)],
    cuda=[(4, 32, 8, 4096, 4096, 128, True)],
)
def flash_attention(t: Inputs, B: int, H: int, G: int, Q: int, S: int, D: int, causal: bool) -> Problem:
    q, k, v = heads(t, B, H, G, Q, S, D)

    def reference() -> Any:
        y = sdpa(q, k, v, causal)
        if not t.widen:
            return y
        scores = scores_of(q, k)
        return y, (scores.masked_fill(~visible(q, k), -torch.inf) if causal else scores).logsumexp(-1)

    return Problem(
        (q, k, v, causal),
        reference,
        with_cudnn(t, reference),
        compiles=False,
        flops=attention_flops(q, S / (1 + causal)),
    )


@op(
    "B H G Q S D causal",
    tests=[(2, 4, 2, 37, 70, 64, False), (1, 2, 1, 70, 37, 80, True), (1, 2, 2, 130, 130, 128, True)],
    cpu=[(1, 8, 8, 1024, 1024, 64, True)],
    cuda=[(4, 16, 16, 4096, 4096, 128, True)],
)
def flash_attention_backward(
    t: Inputs, B: int, H: int, G: int, Q: int, S: int, D: int, causal: bool
) -> Problem:
    q, k, v = heads(t, B, H, G, Q, S, D)
    dy, forward = t.normal(B, H, Q, D), functools.partial(sdpa, causal=causal)
    hidden = ~visible(q, k) & causal
    sums = [
        scores_of(wide(q[b, None]), wide(k[b, None])).masked_fill_(hidden, -torch.inf).logsumexp(-1)
        for b in range(B)
    ]
    peers = {}
    if t.is_gpu and not t.widen and t.dtype != torch.float32:
        with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], set_priority=True):
            peers["cudnn"] = gradients(forward, (q, k, v), dy)
    arguments = (dy, q, k, v, forward(q, k, v), torch.cat(sums), causal)
    flops = 2.5 * attention_flops(q, S / (1 + causal))
    return Problem(
        arguments,
        gradients(forward, (q, k, v), dy),
        peers,
        compiles=False,
        tolerance=None if t.dtype == torch.float32 else 0.1,
        flops=flops,
    )


@op(
    "B H G Q S D window",
    tests=[(2, 4, 2, 70, 150, 64, 20)],
    cpu=[(1, 8, 2, 2048, 2048, 64, 256)],
    cuda=[(2, 32, 8, 8192, 8192, 128, 1024)],
)
def sliding_window_attention(
    t: Inputs, B: int, H: int, G: int, Q: int, S: int, D: int, window: int
) -> Problem:
    q, k, v = heads(t, B, H, G, Q, S, D)
    mask = visible(q, k, window)
    return Problem(
        (q, k, v, window),
        lambda: sdpa(q, k, v, mask=mask),
        flex(q, k, v, window),
        compiles=False,
        flops=attention_flops(q, window),
    )


@op(
    "B H G Q S D window",
    tests=[(2, 4, 2, 37, 70, 64), (1, 2, 1, 70, 70, 64, 9)],
    cpu=[(1, 8, 1, 1024, 1024, 64)],
    cuda=[(1, 64, 8, 4096, 4096, 64)],
)
def sink_attention(
    t: Inputs, B: int, H: int, G: int, Q: int, S: int, D: int, window: int | None = None
) -> Problem:
    q, k, v = heads(t, B, H, G, Q, S, D)
    sinks, hidden = t.normal(H, mean=2, dtype=torch.float32), ~visible(q, k, window)

    def reference(q: Any = q, k: Any = k) -> Any:
        logits = torch.cat(
            [scores_of(q, k).masked_fill(hidden, -torch.inf), sinks.view(H, 1, 1).expand(B, H, Q, 1)], -1
        )
        return weighted(logits.softmax(-1)[..., :-1], v)

    def finish(pair: Any) -> Any:
        return (pair[0] * (pair[1] - sinks[:, None]).sigmoid()[..., None]).to(q.dtype)

    peers = flex(q, k, v, window or S, finish, return_lse=True) if t.is_gpu else {}
    return Problem(
        (q, k, v, sinks, window),
        reference,
        peers,
        compiles=not t.is_gpu,
        expected=lambda: reference(wide(q), wide(k)),
        flops=attention_flops(q, S / 2),
    )


def soft_capped(q: Any, k: Any, v: Any, cap: float, hidden: Any) -> Any:
    return weighted((cap * (scores_of(q, k) / cap).tanh()).masked_fill(hidden, -torch.inf).softmax(-1), v)


@op(
    "B H G Q S D cap",
    tests=[(2, 4, 2, 37, 70, 256, 1.5)],
    cpu=[(1, 4, 2, 1024, 1024, 256, 50)],
    cuda=[(2, 16, 8, 4096, 4096, 256, 50)],
)
def soft_cap_attention(t: Inputs, B: int, H: int, G: int, Q: int, S: int, D: int, cap: float) -> Problem:
    q, k, v = heads(t, B, H, G, Q, S, D)
    hidden, peers = ~visible(q, k), flex(q, k, v, S, score_mod=lambda score, *_: cap * (score / cap).tanh())
    return Problem(
        (q, k, v, cap),
        lambda: soft_capped(q, k, v, cap, hidden),
        peers,
        compiles=False,
        expected=lambda: soft_capped(wide(q), wide(k), v, cap, hidden),
        flops=attention_flops(q, S / 2),
    )


@op(
    "B H G S D cap",
    tests=[(2, 4, 2, 700, 64, 1.5)],
    cpu=[(2, 8, 4, 2048, 256, 50)],
    cuda=[(8, 16, 8, 8192, 256, 50)],
)
def soft_cap_decode(t: Inputs, B: int, H: int, G: int, S: int, D: int, cap: float) -> Problem:
    q, k, v = t.normal(B, H, D), t.normal(B, G, S, D), t.normal(B, G, S, D)

    def reference() -> Any:
        scores = wide(q.view(B, G, -1, D) @ k.mT) * D**-0.5
        return ((cap * (scores / cap).tanh()).softmax(-1).to(v.dtype) @ v).view(B, H, D)

    return Problem((q, k, v, cap), reference)


def decode(q: Any, k: Any, v: Any, lengths: Any = None) -> Any:
    """A key head's queries are passed as one sequence, which is SDPA's fastest form."""
    mask = None if lengths is None else torch.arange(k.shape[2], device=q.device) < lengths.view(-1, 1, 1, 1)
    return sdpa(q.view(q.shape[0], k.shape[1], -1, q.shape[2]), k, v, mask=mask).reshape(q.shape)


@op(
    "B H G S D lengths",
    tests=[(2, 4, 2, 700, 64), (3, 6, 2, 600, 128, (0, 1, 555))],
    cpu=[(2, 32, 8, 4096, 128)],
    cuda=[(8, 32, 8, 16384, 128)],
)
def flash_decode(t: Inputs, B: int, H: int, G: int, S: int, D: int, lengths: tuple[int, ...] = ()) -> Problem:
    q, k, v = t.normal(B, H, D), t.normal(B, G, S, D), t.normal(B, G, S, D)
    used = t.int32(lengths) if lengths else None

    def grouped() -> Any:
        return sdpa(q[:, :, None], k, v)[:, :, 0]

    return Problem(
        (q, k, v, used),
        lambda: decode(q, k, v, used),
        {"gqa": grouped} | with_cudnn(t, grouped),
        compiles=False,
    )


@op(
    "B H G L Z D",
    tests=[(3, 4, 2, 20, 16, 64)],
    cpu=[(4, 32, 8, 128, 16, 128)],
    cuda=[(32, 32, 8, 256, 16, 128)],
)
def paged_attention(t: Inputs, B: int, H: int, G: int, L: int, Z: int, D: int) -> Problem:
    q, k, v = t.normal(B, H, D), t.normal(B * L, Z, G, D), t.normal(B * L, Z, G, D)
    table = torch.randperm(B * L, device=t.device).view(B, L).int()
    shortest = 1 if t.is_gpu else 0  # on a GPU, SDPA does not give zeros for a row with no keys
    lengths = t.int32([shortest, *(L * Z - 7 * b for b in range(B - 1))])

    def reference() -> Any:
        keys, values = (pages[table].flatten(1, 2).transpose(1, 2) for pages in (k, v))
        return decode(q, keys, values, lengths)

    return Problem((q, k, v, table, lengths), reference)


@op(
    "B N H G D causal",
    tests=[(4, 300, 4, 2, 64, True), (3, 70, 2, 2, 96, False)],
    cpu=[(6, 2048, 8, 2, 64, True)],
    cuda=[(9, 16384, 32, 8, 128, True)],
)
def ragged_attention(t: Inputs, B: int, N: int, H: int, G: int, D: int, causal: bool) -> Problem:
    q, k, v, bounds = t.normal(N, H, D), t.normal(N, G, D), t.normal(N, G, D), uneven_starts(N, B)
    pairs = [(first, end) for first, end in itertools.pairwise(bounds) if end > first]
    starts, longest = t.int32(bounds), max(end - first for first, end in pairs)

    def one(first: int, end: int) -> Any:
        own = [x[None, first:end].transpose(1, 2) for x in (q, k, v)]
        return sdpa(own[0], own[1], own[2], causal)[0].transpose(0, 1)

    def varlen() -> Any:
        return torch.ops.aten._flash_attention_forward(
            q, k, v, starts, starts, longest, longest, 0.0, causal, False
        )[0]

    flops = sum(4 * H * D * (end - first) ** 2 for first, end in pairs) / (1 + causal)
    peers = {"varlen": varlen} if t.is_gpu else {}
    return Problem(
        (q, k, v, starts, longest, causal),
        lambda: torch.cat([one(*pair) for pair in pairs]),
        peers,
        compiles=False,
        flops=flops,
    )


@op("B H Q S", tests=[(2, 2, 37, 70)], cpu=[(1, 4, 1024, 1024)], cuda=[(1, 32, 4096, 4096)])
def mla_prefill(t: Inputs, B: int, H: int, Q: int, S: int) -> Problem:
    q, k, v = heads(t, B, H, H, Q, S, 128)
    q_rope, k_rope = t.normal(B, H, Q, 64), t.normal(B, S, 64)

    def reference() -> Any:
        return sdpa(
            torch.cat([q, q_rope], -1),
            torch.cat([k, k_rope[:, None].expand(B, H, S, 64)], -1),
            v,
            causal=True,
        )

    return Problem(
        (q, q_rope, k, k_rope, v),
        reference,
        with_cudnn(t, reference),
        compiles=False,
        flops=B * H * Q * S * 320,
    )


def latent_attention(q: Any, q_rope: Any, latent: Any, k_rope: Any, hidden: Any = None) -> Any:
    scores = (wide(q @ latent.mT) + wide(q_rope @ k_rope.mT)) * 576**-0.5
    scores = scores if hidden is None else scores.masked_fill(hidden, -torch.inf)
    return scores.softmax(-1).to(q.dtype) @ latent


@op("B H S", tests=[(2, 16, 300)], cpu=[(2, 16, 4096)], cuda=[(32, 16, 8192)])
def mla_decode(t: Inputs, B: int, H: int, S: int) -> Problem:
    tensors = t.normal(B, H, 512), t.normal(B, H, 64), t.normal(B, S, 512), t.normal(B, S, 64)
    return Problem((*tensors, 576**-0.5), lambda: latent_attention(*tensors))


@op("Q H S K", tests=[(3, 16, 90, 70)], cpu=[(16, 32, 4096, 512)], cuda=[(512, 64, 32768, 2048)])
def sparse_mla(t: Inputs, Q: int, H: int, S: int, K: int) -> Problem:
    q, q_rope, latent, k_rope = t.normal(Q, H, 512), t.normal(Q, H, 64), t.normal(S, 512), t.normal(S, 64)
    chosen = t.integers(0, S, Q, K, dtype=torch.int32)
    chosen[0, K // 2 :] = -1
    return Problem(
        (q, q_rope, latent, k_rope, chosen, 576**-0.5),
        lambda: latent_attention(q, q_rope, latent[chosen], k_rope[chosen], chosen[:, None] < 0),
        flops=2 * Q * H * K * 1088,
    )


@op(
    "H G Q B L D",
    tests=[(4, 2, 150, 3, 90, 64)],
    cpu=[(8, 2, 1024, 8, 2048, 128)],
    cuda=[(32, 8, 4096, 32, 4096, 128)],
)
def pod_attention(t: Inputs, H: int, G: int, Q: int, B: int, L: int, D: int) -> Problem:
    q, k, v = heads(t, 1, H, G, Q, Q, D)
    new = t.normal(B, H, D), t.normal(B, G, L, D), t.normal(B, G, L, D)

    def reference() -> Any:
        return sdpa(q, k, v, causal=True)[0], sdpa(new[0][:, :, None], new[1], new[2])[:, :, 0]

    return Problem((q[0], k[0], v[0], *new), reference, with_cudnn(t, reference), compiles=False)


def delta_inputs(t: Inputs, B: int, H: int, S: int, K: int, V: int) -> tuple[Any, ...]:
    def gate(mean: float) -> Any:
        return torch.randn(B, H, S, device=t.device).add(mean).sigmoid()

    k = t.rounded(functional.normalize(torch.randn(B, H, S, K, device=t.device) + 0.25, dim=-1))
    gates = t.rounded(gate(3).log(), torch.float32), t.rounded(gate(0), torch.float32)
    return t.normal(B, H, S, K), k, t.normal(B, H, S, V), *gates, t.normal(B, H, K, V, dtype=torch.float32)


def delta_rule(q: Any, k: Any, v: Any, log_decay: Any, beta: Any, state: Any) -> tuple[Any, Any]:
    outputs = []
    for i in range(q.shape[2]):
        key, state = wide(k[:, :, i, :, None]), state * log_decay[:, :, i, None, None].exp()
        state = state + key * (beta[:, :, i, None] * (v[:, :, i] - (key * state).sum(2)))[:, :, None]
        outputs.append((q[:, :, i, :, None] * state).sum(2) * q.shape[3] ** -0.5)
    return torch.stack(outputs, 2).to(q.dtype), state


def delta_rule_in_chunks(q: Any, k: Any, v: Any, log_decay: Any, beta: Any, state: Any) -> tuple[Any, Any]:
    """The fast way in PyTorch, for a multiple of 64 tokens."""
    dtype = q.dtype
    q, k, v, log_decay, beta = (wide(x).unflatten(2, (-1, 64)) for x in (q, k, v, log_decay, beta))
    running = log_decay.cumsum(-1)[..., None]
    between = (running - running.mT).tril().exp().tril()
    both = torch.cat([v, k * running.exp()], -1) * beta[..., None]
    solved = torch.linalg.solve_triangular(
        k @ k.mT * between * beta[..., None], both, upper=False, unitriangular=True
    )
    written, erased = solved.split([v.shape[-1], k.shape[-1]], -1)
    within, queries, keys = q @ k.mT * between, q * running.exp(), k * (running[..., -1:, :] - running).exp()
    outputs = []
    for i in range(q.shape[2]):
        update = written[:, :, i] - erased[:, :, i] @ state
        outputs.append(queries[:, :, i] @ state + within[:, :, i] @ update)
        state = state * running[:, :, i, -1:].exp() + keys[:, :, i].mT @ update
    return (torch.cat(outputs, 2) * q.shape[-1] ** -0.5).to(dtype), state


@op("B H S K V", tests=[(2, 2, 9, 32, 40)], cpu=[(4, 32, 1, 128, 128)], cuda=[(64, 32, 1, 128, 128)])
def recurrent_gated_delta_rule(t: Inputs, B: int, H: int, S: int, K: int, V: int) -> Problem:
    arguments = delta_inputs(t, B, H, S, K, V)
    return Problem(arguments, lambda: delta_rule(*arguments))


@op("B H S K V", tests=[(1, 2, 150, 32, 40)], cpu=[(1, 8, 1024, 128, 128)], cuda=[(4, 32, 4096, 128, 128)])
def chunked_gated_delta_rule(t: Inputs, B: int, H: int, S: int, K: int, V: int) -> Problem:
    arguments, rule = delta_inputs(t, B, H, S, K, V), delta_rule if t.widen else delta_rule_in_chunks
    return Problem(
        arguments,
        lambda: rule(*arguments),
        compiles=False,
        tolerance=None if t.dtype == torch.float32 else 0.06,
    )
