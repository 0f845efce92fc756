"""NumPy's indexing syntax on values: integers, slices, None, an ellipsis and one index value."""

from numbers import Integral
from typing import Any

from braze import ops
from braze._core import Error, Size, Value


def index(x: Value, key: Any) -> Value:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = sum(item is ... for item in items)
    indexed = sum(item is not None for item in items) - ellipses
    if ellipses > 1:
        raise Error("indexing: only one ellipsis is allowed")
    if indexed > x.rank:
        raise Error(f"indexing: {indexed} indices are too many for rank {x.rank}")
    if sum(isinstance(item, Value) for item in items) > 1:
        raise Error("indexing: only one index may be a value: use gather")
    axis = 0
    for item in items:
        if item is ...:
            axis += x.rank - axis - indexed
        elif item is None:
            x = ops.unsqueeze(x, axis)
            axis += 1
        else:
            rank = x.rank
            x = _index_axis(x, axis, item)
            axis += x.rank - rank + 1
            indexed -= 1
    return x


def _index_axis(x: Value, axis: int, item: Any) -> Value:
    if isinstance(item, slice):
        if item.start is None and item.stop is None and item.step is None:
            return x
        return ops.slice(x, axis, item.start, item.stop, 1 if item.step is None else item.step)
    if isinstance(item, Value | Size):
        return ops.take(x, item, axis)
    if isinstance(item, bool) or not isinstance(item, Integral):
        raise Error(f"indexing: {type(item).__name__} is not an index")
    position, extent = int(item), x.shape[axis]
    if isinstance(extent, int) and not -extent <= position < extent:
        raise Error(f"indexing: {position} is out of range for an extent of {extent}")
    return ops.squeeze(ops.slice(x, axis, position, position + 1 or None), axis)
