"""Multi-scale deformable attention, as in Deformable DETR."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from compat._base.exporting import unflattened
from compat._ops._checks.tensors import check_broadcasts, check_shape
from compat._ops.attention.deformable import (
    deformable_attention,
    load_libraries_for_deformable_attention,
    read_as_one_level,
    sampling_locations,
)
from compat.mmcv.ops._base import BaseModule
from compat.mmcv.ops._function import Function, is_altered
from compat.mmcv.ops._renamed import renamed_keywords

__all__ = [
    "MultiScaleDeformableAttention",
    "MultiScaleDeformableAttnFunction",
    "multi_scale_deformable_attn_pytorch",
]


class MultiScaleDeformableAttnFunction(Function):
    """The autograd function whose `apply` is the sampling step of deformable attention."""

    @staticmethod
    def apply(
        value: Tensor,
        value_spatial_shapes: Tensor,
        value_level_start_index: Tensor,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        im2col_step: object = 64,
    ) -> Tensor:
        """Return each query's weighted sum of bilinear samples from several levels of features.

        What lies outside a level adds 0, and so does a location that is not finite. The three
        floating tensors get gradients, and may differ in dtype.

        Args:
            value: `[batch, length, heads, head size]`. Along `length` lie the pixels of all the
                levels, each level row by row.
            value_spatial_shapes: Each level's `(height, width)`, `[levels, 2]` in int32 or int64.
            value_level_start_index: Where each level starts along `length`, `[levels]` in int32 or
                int64.
            sampling_locations: `[batch, queries, heads, levels, points, 2]`, each `(x, y)` with 0
                and 1 at the level's outer edges.
            attention_weights: `[batch, queries, heads, levels, points]`, used as given.
            im2col_step: Ignored. It tunes mmcv's kernel.

        Returns:
            `[batch, queries, heads * head size]`, in the dtype of `value`, under autocast too.

        Raises:
            ValueError: If the levels do not add up to `length`, or one lies outside it. A GPU gives
                NaN instead, and raises at a later call or at `compat.synchronize()`.
        """
        return deformable_attention(
            value,
            value_spatial_shapes,
            value_level_start_index,
            sampling_locations,
            attention_weights,
        )


def multi_scale_deformable_attn_pytorch(
    value: Tensor,
    value_spatial_shapes: Tensor | Sequence[Sequence[int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Return each query's weighted sum of bilinear samples from levels that lie one after another.

    In spite of its name, this runs the same kernels as `MultiScaleDeformableAttnFunction.apply`,
    which describes the sampling.

    Args:
        value: `[batch, length, heads, head size]`, with each level row by row.
        value_spatial_shapes: Each level's `(height, width)`, as an integer tensor `[levels, 2]` or
            a sequence of pairs.
        sampling_locations: `[batch, queries, heads, levels, points, 2]`, each `(x, y)` from 0 to 1.
        attention_weights: `[batch, queries, heads, levels, points]`, used as given.

    Returns:
        `[batch, queries, heads * head size]`, in the dtype of `value`.
    """
    if isinstance(value_spatial_shapes, Sequence):  # Its rows may be tensors.
        value_spatial_shapes = [tuple(level) for level in value_spatial_shapes]
    shapes = torch.as_tensor(value_spatial_shapes, device=getattr(value, "device", None))
    return deformable_attention(
        value, shapes, None, sampling_locations, attention_weights, fills=True
    )


class MultiScaleDeformableAttention(BaseModule):
    """An attention layer in which each query samples a few points from each level of features.

    For each head, a query predicts the points' offsets from its reference point, and their weights
    by one softmax over all levels and points. The result is projected and added to a residual.

    Args:
        embed_dims: The number of channels of the queries, the values and the result.
        num_heads: The number of heads, which must divide `embed_dims` and the projected values'
            channels.
        num_levels: The number of levels of features.
        num_points: The number of points for each query, head and level.
        im2col_step: Ignored. It tunes mmcv's kernel.
        dropout: The probability of dropout before the residual is added.
        batch_first: Whether queries, values and the result are `[batch, length, embed_dims]`, and
            not `[length, batch, embed_dims]`.
        norm_cfg: It is only stored, since the layer has no normalisation.
        init_cfg: mmengine's config for initialisation. It is stored, but `init_weights` does not
            read it.
        value_proj_ratio: The projected values' channels, as a multiple of `embed_dims`.
    """

    def __init__(
        self,
        embed_dims: int = 256,
        num_heads: int = 8,
        num_levels: int = 4,
        num_points: int = 4,
        im2col_step: int = 64,
        dropout: float = 0.1,
        batch_first: bool = False,
        norm_cfg: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
        value_proj_ratio: float = 1.0,
    ) -> None:
        super().__init__(init_cfg)
        value_dims = int(embed_dims * value_proj_ratio)
        if min(embed_dims, num_heads, num_levels, num_points) < 1:
            raise ValueError(
                "embed_dims, num_heads, num_levels and num_points must be at least 1, "
                f"not {embed_dims}, {num_heads}, {num_levels} and {num_points}"
            )
        if embed_dims % num_heads or value_dims % num_heads:
            raise ValueError(
                f"embed_dims must be divisible by num_heads, also times value_proj_ratio, "
                f"but got {embed_dims}, {num_heads} and {value_proj_ratio}"
            )
        self.embed_dims = embed_dims
        self.num_heads = num_heads
        self.num_levels = num_levels
        self.num_points = num_points
        self.im2col_step = im2col_step
        self.batch_first = batch_first
        self.norm_cfg = norm_cfg
        self.dropout = nn.Dropout(dropout)
        samples = num_heads * num_levels * num_points
        self.sampling_offsets = nn.Linear(embed_dims, 2 * samples)
        self.attention_weights = nn.Linear(embed_dims, samples)
        self.value_proj = nn.Linear(embed_dims, value_dims)
        self.output_proj = nn.Linear(value_dims, embed_dims)
        self.init_weights()
        load_libraries_for_deformable_attention()

    @torch.no_grad()
    def init_weights(self) -> None:
        """Reset the parameters, so that each head starts out looking in its own direction.

        Each of its points lies one pixel further out than the one before, and all weigh the same.
        """
        for layer in (self.sampling_offsets, self.attention_weights):
            layer.weight.zero_()
        for layer in (self.value_proj, self.output_proj):
            nn.init.xavier_uniform_(layer.weight)
        for layer in (self.attention_weights, self.value_proj, self.output_proj):
            layer.bias.zero_()
        angles = torch.arange(self.num_heads, dtype=torch.float32) * (math.tau / self.num_heads)
        directions = torch.stack([angles.cos(), angles.sin()], 1)[:, None, None]
        steps = torch.arange(1, self.num_points + 1).expand(self.num_levels, -1)[..., None]
        offsets = directions / directions.abs().amax(-1, keepdim=True) * steps
        self.sampling_offsets.bias.copy_(offsets.flatten())
        self._is_init = True

    @renamed_keywords(residual="identity")
    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        identity: Tensor | None = None,
        query_pos: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        reference_points: Tensor | None = None,
        spatial_shapes: Tensor | None = None,
        level_start_index: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Return each query's attention to points around its reference point, plus a residual.

        Args:
            query: `[queries, batch, embed_dims]`, or `[batch, queries, embed_dims]` if
                `batch_first`.
            key: Ignored, since the weights come from the queries alone.
            value: The pixels of all the levels, each level row by row, as
                `[length, batch, embed_dims]` or batch first like `query`. By default it is `query`.
            identity: The residual, which broadcasts to `query`. By default it is `query`, without
                `query_pos`. The old keyword `residual` works too, with a warning.
            query_pos: A positional encoding that is added to `query`, or `None`.
            key_padding_mask: `[batch, length]`, always batch first, and true at the pixels whose
                values are to count as zeros.
            reference_points: Required, and always batch first. `[batch, queries, levels, 2]` holds
                points `(x, y)` from 0 to 1 over a level, and offsets are then in that level's
                pixels. `[batch, queries, levels, 4]` holds boxes `(cx, cy, w, h)` on the same
                scale, and an offset of `num_points` then reaches a box's side. Any of the first
                three axes may have size 1.
            spatial_shapes: Required. Each level's `(height, width)`, `[levels, 2]` in int32 or
                int64. One level's alone gives a warning, and the result of mmcv's CUDA kernel.
            level_start_index: Where each level starts along `length`, `[levels]` in int32 or int64,
                or `None` if they lie one after another.
            **kwargs: Ignored.

        Returns:
            A tensor with the shape of `query`.
        """
        value = query if value is None else value
        identity = query if identity is None else identity
        axes = ("batch", "length") if self.batch_first else ("length", "batch")
        check_shape("query", query, *axes, self.embed_dims)
        check_shape("value", value, *axes, self.embed_dims)
        check_broadcasts("identity", identity, query.shape)
        if query_pos is not None:
            check_broadcasts("query_pos", query_pos, query.shape)
            query = query + query_pos
        if not self.batch_first:
            query, value = query.transpose(0, 1), value.transpose(0, 1)
        if query.shape[0] != value.shape[0]:
            raise ValueError(
                f"query has a batch of {query.shape[0]}, but value of {value.shape[0]} "
                f"(batch_first is {self.batch_first})"
            )

        projected: Tensor = self.value_proj(value)
        if key_padding_mask is not None:
            batch = 1 if key_padding_mask.shape[:1] == (1,) else value.shape[0]
            check_shape("key_padding_mask", key_padding_mask, batch, value.shape[1])
            projected = projected.masked_fill(key_padding_mask.bool()[..., None], 0)
        heads, levels, points = self.num_heads, self.num_levels, self.num_points
        offsets = unflattened(self.sampling_offsets(query), 2, (heads, levels, points, 2))
        scores = unflattened(self.attention_weights(query), 2, (heads, levels * points))
        shapes = cast("Tensor", spatial_shapes)
        locations = sampling_locations(cast("Tensor", reference_points), offsets, shapes)
        weights = unflattened(scores.softmax(3), 3, (levels, points))
        if shapes.shape[0] < levels:
            _warn_of_one_level(levels)
            locations, weights = read_as_one_level(locations), read_as_one_level(weights)
        by_head = unflattened(projected, 2, (heads, projected.shape[2] // heads))
        arguments = by_head, shapes, cast("Tensor", level_start_index), locations, weights
        # mmcv leaves the function out on a CPU. mmdeploy exports there, and has no CPU operator.
        if is_altered(MultiScaleDeformableAttnFunction) and not by_head.is_cpu:
            attended = MultiScaleDeformableAttnFunction.apply(*arguments, self.im2col_step)
        else:
            attended = deformable_attention(*arguments, fills=True)
        mixed = self.output_proj(attended)
        output: Tensor = self.dropout(mixed if self.batch_first else mixed.transpose(0, 1))
        return output + identity


def _warn_of_one_level(levels: int) -> None:
    if not torch.compiler.is_compiling():
        warnings.warn(
            f"spatial_shapes has one level, but the layer has num_levels={levels}. As in mmcv's "
            "CUDA kernel, each query then gets the samples of earlier queries, across the batch "
            "too. Unless the weights were trained that way, build the layer with num_levels=1",
            stacklevel=1,
        )
