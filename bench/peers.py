"""Peers that several families share."""

from collections.abc import Callable
from types import ModuleType

from bench.harness import Bench, Work


def triton_peer(bench: Bench, make: Callable[[ModuleType], list[Work]]) -> dict[str, list[Work]]:
    """`make` takes the module bench.triton_peers, which only a GPU run imports."""
    if not bench.is_gpu or not bench.wants("triton"):
        return {}
    from bench import triton_peers

    return {"triton": make(triton_peers)}
