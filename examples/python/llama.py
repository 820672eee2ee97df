"""Swaps Tile's norm, RoPE, activation and attention kernels into a Llama-family model of `transformers`.

python llama.py [MODEL] [PROMPT]

It generates with the model as it is and with our kernels, and compares the two.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import transformers
from transformers.masking_utils import sdpa_mask

from tilecc import ops


def rms_norm(layer: Any, x: torch.Tensor) -> Any:
    return ops.rms_norm(x, layer.weight, layer.variance_epsilon)


def mlp(layer: Any, x: torch.Tensor) -> Any:
    return layer.down_proj(ops.swiglu(layer.gate_proj(x), layer.up_proj(x)))


def rope(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> tuple[Any, ...]:
    """The model keeps heads before tokens, and repeats each angle. Views undo both, with no copy."""
    cosines, sines = (table[0, :, : table.shape[-1] // 2].float() for table in (cos, sin))
    return tuple(ops.rope(x.transpose(1, 2), cosines, sines).transpose(1, 2) for x in (q, k))


def attention(layer: Any, q: Any, k: Any, v: Any, mask: Any, **options: Any) -> tuple[Any, None]:
    """The model passes a mask only where the plain causal one will not do."""
    if mask is not None or (1 < q.shape[2] != k.shape[2]):
        raise NotImplementedError("this example takes batches with no padding, and the default cache")
    y, _ = ops.flash_attention(q, k, v, causal=True)
    return y.transpose(1, 2), None


transformers.AttentionInterface.register("tile", attention)
transformers.AttentionMaskInterface.register("tile", sdpa_mask)


@contextlib.contextmanager
def tile_kernels(model: Any) -> Iterator[None]:
    """For inference. To train, wrap each kernel and its backward kernel with tilecc.torch.custom_op."""
    with contextlib.ExitStack() as undo:
        for layer in model.modules():
            for suffix, forward in (("RMSNorm", rms_norm), ("MLP", mlp)):
                if type(layer).__name__.endswith(suffix):
                    undo.enter_context(mock.patch.object(layer, "forward", functools.partial(forward, layer)))
        undo.enter_context(
            mock.patch.object(sys.modules[type(model).__module__], "apply_rotary_pos_emb", rope)
        )
        undo.callback(model.set_attn_implementation, model.config._attn_implementation)
        model.set_attn_implementation("tile")
        yield


def generate(model: Any, ids: torch.Tensor, count: int) -> tuple[Any, Any]:
    """The greedy tokens, and each step's logits."""
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **options)
    return output.sequences, torch.stack(output.logits)


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct", prompt: str = "The capital of France is") -> bool:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).eval()
    ids = tokenizer(prompt, return_tensors="pt").input_ids.to(device)
    expected_tokens, expected_logits = generate(model, ids, 20)
    with tile_kernels(model):
        tokens, logits = generate(model, ids, 20)
    print(tokenizer.decode(tokens[0]))
    if not torch.equal(tokens, expected_tokens):
        print("The tokens differ.")
        return False
    difference = (logits - expected_logits).abs().max()
    print(f"The tokens are the same, and no logit differs by more than {difference:.1e}.")
    return True


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
