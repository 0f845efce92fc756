"""Tensors at addresses that are no multiple of their element size, which Braze refuses.

PyTorch accepts them on the CPU, and weights that are mapped from a .safetensors file can lie so.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

import braze


def is_misaligned(tensor: torch.Tensor) -> bool:
    return bool(tensor.data_ptr() % tensor.element_size())


def align_parameters(inputs: Iterable[Any]) -> None:
    """Moves parameters once, as `Module.to` would, to spare each call a copy."""
    for each in inputs:
        plain = type(each) is torch.nn.Parameter and each.layout == torch.strided
        if plain and is_misaligned(each):
            each.data = each.detach().clone()


def run_on_copies(
    compiled: braze.CompiledGraph, inputs: Sequence[torch.Tensor], *arguments: Any
) -> None:
    copies = [each.clone() if is_misaligned(each) else each for each in inputs]
    compiled.run(copies, *arguments)
    for output in compiled.graph.outputs:
        if output.into is not None:
            inputs[output.into].copy_(copies[output.into])
