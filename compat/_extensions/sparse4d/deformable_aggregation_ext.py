"""Sparse4D's deformable aggregation. Version 2's features have four axes, and version 3's three."""

import torch
from torch import Tensor

from compat._extensions.openpcdet._buffers import add_to
from compat._ops._checks.tensors import check_tensor
from compat._ops.attention.aggregation import aggregation_of_single_points, deformable_aggregation
from compat._shared.gradients import gradients_of

__all__ = ["deformable_aggregation_backward", "deformable_aggregation_forward"]


def _in_either_version(features: Tensor, *others: Tensor) -> Tensor:
    check_tensor("mc_ms_feat", features)
    op = aggregation_of_single_points if features.dim() == 4 else deformable_aggregation
    return op(features, *others)


@torch.no_grad()
def deformable_aggregation_forward(
    mc_ms_feat: Tensor,
    spatial_shape: Tensor,
    scale_start_index: Tensor,
    sampling_location: Tensor,
    weights: Tensor,
) -> Tensor:
    """Return each anchor's weighted sum of samples, as `[batch, anchors, channels]`."""
    tables = spatial_shape, scale_start_index
    # Detached, it is no view, which an autograd function's caller could not write to.
    return _in_either_version(mc_ms_feat, *tables, sampling_location, weights).detach()


def deformable_aggregation_backward(
    mc_ms_feat: Tensor,
    spatial_shape: Tensor,
    scale_start_index: Tensor,
    sampling_location: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    grad_mc_ms_feat: Tensor,
    grad_sampling_location: Tensor,
    grad_weights: Tensor,
) -> None:
    """Add the forward entry's three gradients to the last three arguments."""
    inputs = mc_ms_feat, spatial_shape, scale_start_index, sampling_location, weights
    to_features, to_locations, to_weights = gradients_of(_in_either_version, inputs, grad_output)
    add_to(
        grad_mc_ms_feat=(grad_mc_ms_feat, to_features),
        grad_sampling_location=(grad_sampling_location, to_locations),
        grad_weights=(grad_weights, to_weights),
    )
