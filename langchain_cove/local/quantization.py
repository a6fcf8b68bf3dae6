"""Linear layers in int8, for x86 CPUs: a quarter of the memory of float32, and two to seven times its speed."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import torch

_BLOCK_SIZE = 64
_HADAMARD_MATRIX = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 6) / _BLOCK_SIZE**0.5


def load_quantized(load_model: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Return the result of `load_model` with its large linear layers in int8 and the rest in float32.

    Pages of a memory-mapped weight file stay resident until the whole model is freed. So the model is loaded twice,
    and half of its layers are quantized each time.
    """
    first_half = _quantize_layers(load_model(), half_index=0)
    model = load_model()
    for name, layer in (first_half | _quantize_layers(model, half_index=1)).items():
        model.set_submodule(name, layer)
    return model.float()


def _quantize_layers(model: torch.nn.Module, half_index: int) -> dict[str, "Int8Linear"]:
    layers = [(name, layer) for name, layer in model.named_modules() if _is_large_linear(layer)]
    selected = dict([layers[: len(layers) // 2], layers[len(layers) // 2 :]][half_index])
    # Packing a layer uses one core, so several are packed in parallel.
    with warnings.catch_warnings(), ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        warnings.filterwarnings("ignore", ".*quantized tensor creation")  # pyproject.toml bounds PyTorch for this
        return dict(zip(selected, pool.map(Int8Linear, selected.values()), strict=True))


def _is_large_linear(layer: torch.nn.Module) -> bool:
    return type(layer) is torch.nn.Linear and layer.in_features % _BLOCK_SIZE == 0 and layer.out_features >= _BLOCK_SIZE


class Int8Linear(torch.nn.Module):
    """A linear layer with int8 weights and activations, multiplied by FBGEMM.

    Outlier activations would leave no precision for the rest. So weights and activations are first rotated by the
    same Hadamard matrix, which spreads the outliers and preserves the product (the idea of QuaRot).
    """

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        chunks = []
        for rows in torch.split(layer.weight.detach(), 128):  # small enough to stay in the CPU's cache
            values, scale = _rotate_and_scale_rows(rows.float())
            chunks.append((values.round_().to(torch.int8), scale.flatten()))
        values, scales = map(torch.cat, zip(*chunks, strict=True))
        weight = torch._make_per_channel_quantized_tensor(values, scales.double(), torch.zeros(len(scales)).long(), 0)
        self.packed_weight = torch.ops.quantized.linear_prepack(weight, None)
        self.bias = None if layer.bias is None else layer.bias.detach().float()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        values, scale = _rotate_and_scale_rows(inputs.reshape(-1, inputs.shape[-1]))
        multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        product: torch.Tensor = multiply(values, 1.0, 128, self.packed_weight).mul_(scale)
        if self.bias is not None:
            product += self.bias
        return product.view(*inputs.shape[:-1], -1)


def _rotate_and_scale_rows(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the rotated rows scaled to the range -127 to 127, and the scale of each row."""
    rotated = (rows.reshape(-1, _BLOCK_SIZE) @ _HADAMARD_MATRIX).view(len(rows), -1)
    scale = torch.maximum(rotated.amax(1, keepdim=True), -rotated.amin(1, keepdim=True)).clamp_(min=1e-8).div_(127)
    return rotated.div_(scale), scale
