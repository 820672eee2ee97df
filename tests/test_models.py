"""The examples that run whole models."""

import json
import os
import runpy
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, target_options

import tilecc

WIDTH, HEADS, LAYERS, WORDS = 128, 2, 2, 301


def run_gpt2(checkpoint, device, count, prompt, **variables):
    command = [
        BUILD / "examples/gpt2",
        ROOT / "examples/c/gpt2/gpt2.tile",
        checkpoint,
        device,
        count,
        *prompt,
    ]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.split()))


def seeded_weights():
    random = np.random.default_rng(0)
    shapes = {
        "wte.weight": (WORDS, WIDTH),
        "wpe.weight": (64, WIDTH),
        "ln_f.weight": (WIDTH,),
        "ln_f.bias": (WIDTH,),
    }
    parts = {
        "ln_1": (1,),
        "ln_2": (1,),
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    for layer in range(LAYERS):
        for part, factors in parts.items():
            shapes[f"h.{layer}.{part}.weight"] = tuple(WIDTH * factor for factor in factors)
            shapes[f"h.{layer}.{part}.bias"] = (WIDTH * factors[-1],)
    return {
        name: np.float32(random.normal(name.endswith("weight") and len(shape) == 1, 0.15, shape))
        for name, shape in shapes.items()
    }


def write_safetensors(path, tensors):
    index, end = {}, 0
    for name, tensor in tensors.items():
        index[name] = {
            "dtype": "F32",
            "shape": tensor.shape,
            "data_offsets": [end, end := end + tensor.nbytes],
        }
    header = json.dumps(index).encode()
    path.write_bytes(
        len(header).to_bytes(8, "little") + header + b"".join(map(np.ndarray.tobytes, tensors.values()))
    )


def next_token(weights, tokens):
    """GPT-2 in float64, with no cache."""

    def affine(x, name):
        weight = weights[f"{name}.weight"]
        if weight.ndim == 2:
            return x @ weight + weights[f"{name}.bias"]
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight + weights[
            f"{name}.bias"
        ]

    count = len(tokens)
    x = np.float64(weights["wte.weight"][tokens]) + weights["wpe.weight"][:count]
    for layer in (f"h.{i}" for i in range(LAYERS)):
        qkv = affine(affine(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = qkv.reshape(count, 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = np.tril(np.exp(q @ k.swapaxes(1, 2) / 8))
        attended = (scores / scores.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(count, WIDTH)
        x = x + affine(attended, f"{layer}.attn.c_proj")
        y = affine(affine(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        x = x + affine(
            y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))), f"{layer}.mlp.c_proj"
        )
    return int((weights["wte.weight"] @ affine(x, "ln_f")[-1]).argmax())


@pytest.mark.parametrize("device", ["cpu", "simulator", "cuda"])
def test_gpt2_with_seeded_weights(device, tmp_path):
    if device == "cuda":
        target_options("cuda")
    driver = {"TILE_CUDA_DRIVER": str(BUILD / "lib/libtile_cuda_sim.so")} if device == "simulator" else {}
    weights, prompt, count = seeded_weights(), [5, 300, 17, 0, 42], 6 if driver else 40
    write_safetensors(tmp_path / "model.safetensors", weights)
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(next_token(weights, tokens))
    assert len(set(tokens[len(prompt) :])) > count // 4
    chosen = run_gpt2(
        tmp_path / "model.safetensors", "cpu" if device == "cpu" else "cuda", count, prompt, **driver
    )
    assert prompt + chosen == tokens


def test_gpt2_chooses_the_tokens_that_transformers_does():
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    name, prompt = "openai-community/gpt2", [15496, 11, 616, 3290, 318]
    try:
        checkpoint = transformers.utils.cached_file(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the checkpoint cannot be downloaded: {error}")
    model = transformers.GPT2LMHeadModel.from_pretrained(name)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
    assert prompt + run_gpt2(checkpoint, "cpu", 20, prompt) == expected[0].tolist()


def test_llama_with_our_kernels(monkeypatch):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    example = runpy.run_path(f"{ROOT}/examples/python/llama.py")
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 200, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=99, num_hidden_layers=2, initializer_range=0.1, eos_token_id=None, **sizes
    )
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(99, (2, 9))
    expected = example["generate"](model, ids, 6)

    called = set()
    for name in ("rms_norm", "swiglu", "rope", "flash_attention"):
        kernel = getattr(tilecc.ops, name)
        monkeypatch.setattr(
            tilecc.ops, name, lambda *a, kernel=kernel, **k: called.add(kernel) or kernel(*a, **k)
        )
    with example["tile_kernels"](model):
        torch.testing.assert_close(example["generate"](model, ids, 6), expected, rtol=1e-4, atol=1e-4)
    assert len(called) == 4


def test_a_unet_with_our_norms():
    pytest.importorskip("diffusers")
    swapped, difference = runpy.run_path(f"{ROOT}/examples/python/diffusion.py")["compare"]()
    assert swapped > 20
    assert 0 < difference < 1e-3
