"""The ops that PyTorch rewrites in terms of those that Braze lowers."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

aten = torch.ops.aten
_NAMES = """
    _batch_norm_no_update _fused_rms_norm_backward _log_softmax_backward_data
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _prelu_kernel _prelu_kernel_backward _softmax_backward_data
    _unsafe_index _unsafe_index_put addcdiv addcmul aminmax binary_cross_entropy
    binary_cross_entropy_backward binary_cross_entropy_with_logits celu count_nonzero deg2rad elu
    elu_backward embedding_dense_backward eye frac gelu_backward glu glu_backward hardshrink
    hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh hardtanh_backward
    heaviside huber_loss huber_loss_backward index_add index_copy index_fill isneginf isposinf
    leaky_relu leaky_relu_backward linalg_vector_norm log_sigmoid_backward log_sigmoid_forward
    logaddexp logit logit_backward masked_fill mish mish_backward mse_loss mse_loss_backward
    nan_to_num nansum native_batch_norm_backward native_dropout_backward
    native_group_norm native_group_norm_backward native_layer_norm_backward nll_loss_backward
    nll_loss_forward nll_loss2d_backward nll_loss2d_forward rad2deg repeat roll select_backward
    sigmoid_backward silu_backward slice_backward smooth_l1_loss smooth_l1_loss_backward softplus
    softplus_backward softshrink stack tanh_backward threshold threshold_backward tril triu xlogy
""".split()  # noqa: SIM905


def _renormalised(weight: Tensor, index: Tensor, max_norm: float, order: float) -> Any:
    rows = weight[index]
    norms = torch.linalg.vector_norm(rows, order, -1, keepdim=True).double()
    scales = torch.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    return weight.index_put([index], (rows * scales).to(weight.dtype))


@functools.cache
def decompositions() -> Any:
    return {
        **get_decompositions([getattr(aten, name) for name in _NAMES]),
        aten._efficientzerotensor.default: aten.zeros.default,
        aten.embedding_renorm.default: _renormalised,
    }
