"""The benchmark suite's workloads in JAX. Like the others, they compute 16-bit floats in f32."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def transpose_add(a: Array, b: Array) -> Array:
    return jax.nn.relu(jnp.swapaxes(a, 0, -1) + b)


def softmax_rows(x: Array) -> Array:
    return jax.nn.softmax(x.astype(jnp.float32), -1).astype(x.dtype)


def softmax_columns(x: Array) -> Array:
    return jax.nn.softmax(x, 0)


def window_softmax(x: Array, mask: Array) -> Array:
    return jax.nn.softmax(x[:, :, 64 : 64 + mask.shape[1]] / 8.0 + mask, -1)


def scatter_softmax(x: Array, index: Array, updates: Array) -> Array:
    rows = jnp.arange(x.shape[0])[:, None]
    scattered = x.at[rows, index].set(updates, unique_indices=True, mode="promise_in_bounds")
    return jax.nn.softmax(scattered / 0.7, -1)


def add_layer_norm(x: Array, residual: Array, weight: Array, bias: Array) -> Array:
    return jax.nn.standardize(x + residual, -1, epsilon=1e-5) * weight + bias


def rms_norm(x: Array, weight: Array) -> Array:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)
    return (wide * scale * weight).astype(x.dtype)


def swiglu(x: Array) -> Array:
    gate, value = jnp.split(x, 2, 1)
    return jax.nn.silu(gate) * value


def rotary(x: Array, cos: Array, sin: Array) -> Array:
    q = jnp.swapaxes(x, 1, 2)
    first, second = jnp.split(q, 2, 3)
    return q * cos + jnp.concatenate([-second, first], 3) * sin


def recorded_transpose(p: int, q: int) -> Callable[..., Array]:
    return lambda x, y: jax.nn.relu(jnp.swapaxes(x, p, q).astype(jnp.float32) + y)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "transpose_add": transpose_add,
    "transpose_add_3d": transpose_add,
    "softmax_rows": softmax_rows,
    "softmax_odd_rows": softmax_rows,
    "softmax_columns": softmax_columns,
    "window_softmax": window_softmax,
    "floor_div": jnp.floor_divide,
    "scatter_softmax": scatter_softmax,
    "add_layer_norm": add_layer_norm,
    "rms_norm": rms_norm,
    "swiglu": swiglu,
    "rotary": rotary,
}
