"""Whole models. These download their checkpoints."""

import subprocess
import time
from typing import Any

from bench.harness import BUILD, OURS, ROOT, Bench, Timed, WrongResultError, rows, sweep

PROMPT = [15496, 11, 616, 3290, 318]


@rows(cpu=sweep(tokens=40))
def gpt2_decoding(bench: Bench, tokens: int) -> Timed:
    """The mean time for a token after the first two, at the best of three runs."""
    import torch
    import transformers

    name = "openai-community/gpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    checkpoint = transformers.utils.cached_file(name, "model.safetensors")
    command = [
        BUILD / "examples/gpt2",
        ROOT / "examples/c/gpt2/gpt2.tile",
        checkpoint,
        "cpu",
        tokens,
        *PROMPT,
    ]

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def theirs() -> tuple[list[int], float]:
        """A bare loop, which is faster than `generate`."""
        ids, cache, chosen, ends = torch.tensor([PROMPT]), None, [], []
        for _ in range(tokens):
            output: Any = model(ids, past_key_values=cache, use_cache=True)
            ids, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
            chosen.append(int(ids))
            ends.append(time.perf_counter())
        return chosen, (ends[-1] - ends[1]) / (tokens - 2)

    our_times, their_times = [], []
    for _ in range(3):
        expected, seconds = theirs()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
        if list(map(int, done.stdout.split())) != expected:
            raise WrongResultError(f"the tokens are {done.stdout.strip()}, not {expected}")
        our_times.append(float(done.stderr.split()[0]) * 1e-3)
        their_times.append(seconds)
    return Timed({OURS: min(our_times), "transformers": min(their_times)})
