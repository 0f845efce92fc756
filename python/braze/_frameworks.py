"""What DLPack does not say about the frameworks' arrays. The extension asks once for each type."""

import sys
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    from_dlpack: Callable[[object], object] | None = None
    immutable: bool = False
    has_bf16: bool = True
    is_torch: bool = False


def traits_of(array_type: type) -> Traits:
    for base in array_type.__mro__:
        package = base.__module__.partition(".")[0]
        if package in ("jax", "jaxlib"):
            return Traits(sys.modules["jax"].dlpack.from_dlpack, immutable=True)
        if from_dlpack := getattr(sys.modules.get(package), "from_dlpack", None):
            return Traits(from_dlpack, has_bf16=package != "numpy", is_torch=package == "torch")
    return Traits()
