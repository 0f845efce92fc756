"""The benchmark suite's workloads in PyTorch. Each matches the .braze file of its name."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as functional
from torch import Tensor


def transpose_add(a: Tensor, b: Tensor) -> Tensor:
    # With b first the sum is already row-major, so eager mode makes no further copy.
    return torch.relu(b + a.transpose(0, -1)).contiguous()


def softmax_rows(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def softmax_columns(x: Tensor) -> Tensor:
    return torch.softmax(x, 0)


def window_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return torch.softmax(x[:, :, 64 : 64 + mask.shape[1]] / 8.0 + mask, -1)


def floor_div(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode="floor")


def scatter_softmax(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return torch.softmax(x.scatter(1, index, updates) / 0.7, -1)


def add_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x + residual, weight.shape, weight, bias, 1e-5)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, 1)
    return functional.silu(gate) * value


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    q = x.transpose(1, 2)
    first, second = q.chunk(2, 3)
    return (torch.cat([-second, first], 3) * sin + q * cos).contiguous()


def recorded_transpose(p: int, q: int) -> Callable[..., Tensor]:
    """The graph of tests/data/transpose.csv. One cast is enough to make the sum f32."""
    return lambda x, y: torch.relu(y.float() + x.transpose(p, q)).contiguous()


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Tensor]
    inputs: str  # Each a dtype and a shape, with one letter for each of the manifest's sizes.
    window: bool = False  # Whether it reads only a part of its first input, of the result's size.

    def traffic(self, inputs: list[Tensor], result: Tensor) -> int:
        """The fewest bytes that it must move."""
        first = result if self.window else inputs[0]
        return sum(tensor.nbytes for tensor in (first, *inputs[1:], result))

    def random_inputs(self, sizes: dict[str, int], device: str) -> list[Tensor]:
        torch.manual_seed(0)
        tensors: list[Tensor] = []
        for dtype_name, letters in (item.split(":") for item in self.inputs.split()):
            dtype = getattr(torch, dtype_name)
            shape = [sizes[letter] for letter in letters]
            if dtype.is_floating_point:
                tensors.append(torch.randn(shape, dtype=dtype, device=device))
            elif dtype == torch.int64:  # Distinct columns of the first input.
                tensors.append(torch.rand_like(tensors[0]).topk(shape[-1]).indices)
            else:
                tensors.append(torch.randint(-100, 101, shape, dtype=dtype, device=device))
        return tensors


WORKLOADS = {
    "transpose_add": Workload(transpose_add, "float32:MN float32:NM"),
    "transpose_add_3d": Workload(transpose_add, "float16:MBN float16:NBM"),
    "softmax_rows": Workload(softmax_rows, "float32:MN"),
    "softmax_odd_rows": Workload(softmax_rows, "bfloat16:MN"),
    "softmax_columns": Workload(softmax_columns, "float32:MN"),
    "window_softmax": Workload(window_softmax, "float32:BMN float32:MW", window=True),
    "floor_div": Workload(floor_div, "int16:ABCD float32:ABCD"),
    "scatter_softmax": Workload(scatter_softmax, "float32:MN int64:MK float32:MK"),
    "add_layer_norm": Workload(add_layer_norm, "float32:MN float32:MN float32:N float32:N"),
    "rms_norm": Workload(rms_norm, "bfloat16:MN bfloat16:N"),
    "swiglu": Workload(swiglu, "float32:MN"),
    "rotary": Workload(rotary, "float32:BSHD float32:SD float32:SD"),
}
