"""The `jit` decorator, which traces a function on values and runs it on arrays."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from braze._core import CompiledGraph, Dispatcher, DType, Error, Graph, Value, compile

Pack = Callable[[Any], Any] | None


class Jitted(Dispatcher):
    """A function that `jit` wrapped. `compiled` lists the graphs traced so far."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function
        functools.update_wrapper(self, function)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else functools.partial(self, instance)

    def _trace(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        arrays: list[tuple[DType, list[int]]],
    ) -> tuple[CompiledGraph, Pack]:
        """The dispatcher calls this with the dtype and shape of each array among the arguments."""
        graph = Graph()
        types = iter(arrays)

        def declare(name: str, argument: Any) -> Any:
            if isinstance(argument, float):
                return graph.scalar(str(len(graph.scalars)), DType.f64)
            if not hasattr(type(argument), "__dlpack__"):
                return argument
            dtype, shape = next(types)
            sizes = [1 if extent == 1 else f"{name}.{axis}" for axis, extent in enumerate(shape)]
            return graph.input(name, dtype, sizes)

        names = _positional_names(self._function, len(args))
        result = self._function(
            *map(declare, names, args),
            **{name: declare(name, argument) for name, argument in kwargs.items()},
        )
        outputs, pack = _flatten(result)
        for position, output in enumerate(outputs):
            if not isinstance(output, Value):
                raise Error(f"jit: expected a value as a result, got {type(output).__name__}")
            graph.output(f"result{position}", output)
        return compile(graph), pack


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]


def _flatten(result: Any) -> tuple[list[Any], Pack]:
    """The results in order, and what gives a call's outputs the same form."""
    if not isinstance(result, tuple | list | dict):
        return [result], None
    outputs = list(result.values() if isinstance(result, dict) else result)
    keys = list(result) if isinstance(result, dict) else None
    build, single = getattr(result, "_make", type(result)), len(outputs) == 1

    def pack(arrays: Any) -> Any:
        arrays = (arrays,) if single else arrays
        return build(arrays) if keys is None else dict(zip(keys, arrays, strict=True))

    return outputs, pack


def jit(function: Callable[..., Any]) -> Jitted:
    """Fuses a function of arrays, at any sizes.

    It is traced once for each combination of dtypes, ranks and extents of 1. A float is passed at
    each call. Any other argument must be hashable, and each of its values is traced apart.
    """
    return Jitted(function)
