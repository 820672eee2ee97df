"""Swaps Tile's group and layer norms into a small `diffusers` UNet with seeded weights, and compares."""

import functools
from typing import Any

import diffusers
import torch

from tilecc import ops


def group_norm(layer: Any, x: torch.Tensor) -> Any:
    return ops.group_norm(x.flatten(2), layer.weight, layer.bias, layer.num_groups, layer.eps).view(x.shape)


def layer_norm(layer: Any, x: torch.Tensor) -> Any:
    return ops.layer_norm(x, layer.weight, layer.bias, layer.eps)


def use_tile_norms(model: Any) -> int:
    """For inference. Gives the number of layers that were swapped."""
    forwards = {torch.nn.GroupNorm: group_norm, torch.nn.LayerNorm: layer_norm}
    layers = [layer for layer in model.modules() if type(layer) in forwards and layer.weight is not None]
    for layer in layers:
        layer.forward = functools.partial(forwards[type(layer)], layer)
    return len(layers)


def compare() -> tuple[int, float]:
    """The number of layers swapped, and the largest difference over the largest output."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=32,
        norm_num_groups=8,
    )
    unet.to(device).eval()
    latents, text = torch.randn(2, 4, 16, 16, device=device), torch.randn(2, 7, 32, device=device)
    with torch.no_grad():
        for name, parameter in unet.named_parameters():
            if "norm" in name:  # they start as ones and zeros, which would hide a mistake
                parameter += 0.2 * torch.randn_like(parameter)
        expected = unet(latents, 10, text).sample
        swapped = use_tile_norms(unet)
        actual = unet(latents, 10, text).sample
    return swapped, float((actual - expected).abs().max() / expected.abs().max())


if __name__ == "__main__":
    count, difference = compare()
    print(f"{count} norms are Tile kernels, and the output differs by {difference:.1e} of its largest value.")
