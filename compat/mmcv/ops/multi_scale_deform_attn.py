"""Multi-scale deformable attention, as in Deformable DETR."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from compat._ops._checks.tensors import check_broadcasts, check_shape
from compat._ops.attention.deformable import (
    announce_deformable_attention,
    deformable_attention,
    sampling_locations,
)
from compat.mmcv.ops._base import BaseModule
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._renamed import renamed_keywords

__all__ = [
    "MultiScaleDeformableAttention",
    "MultiScaleDeformableAttnFunction",
    "multi_scale_deformable_attn_pytorch",
]


class MultiScaleDeformableAttnFunction(Function):
    @staticmethod
    def apply(
        value: Tensor,
        value_spatial_shapes: Tensor,
        value_level_start_index: Tensor,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        im2col_step: object = 64,
    ) -> Tensor:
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
    """The same op, on levels that lie one after another."""
    if isinstance(value_spatial_shapes, Sequence):  # Its rows may be tensors.
        value_spatial_shapes = [tuple(level) for level in value_spatial_shapes]
    shapes = torch.as_tensor(value_spatial_shapes, device=getattr(value, "device", None))
    return deformable_attention(value, shapes, None, sampling_locations, attention_weights)


class MultiScaleDeformableAttention(BaseModule):
    """Each query samples a few points of each level around its reference point, for each head."""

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
        announce_deformable_attention()

    @torch.no_grad()
    def init_weights(self) -> None:
        """Each head starts out looking in its own direction, one pixel further for each point."""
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
        """Attend to `value` (by default `query`), and add `identity` (by default `query`).

        These are `[length, batch, embed_dims]` unless `batch_first`. The mask, `[batch, length]`,
        and `reference_points`, `[batch, queries, levels, 2 or 4]`, are always batch first. `key`
        is not used.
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
        offsets = self.sampling_offsets(query).unflatten(2, (heads, levels, points, 2))
        scores = self.attention_weights(query).unflatten(2, (heads, levels * points))
        shapes = cast("Tensor", spatial_shapes)
        attended = deformable_attention(
            projected.unflatten(2, (heads, projected.shape[2] // heads)),
            shapes,
            level_start_index,
            sampling_locations(cast("Tensor", reference_points), offsets, shapes),
            scores.softmax(3).unflatten(3, (levels, points)),
        )
        mixed = self.output_proj(attended)
        output: Tensor = self.dropout(mixed if self.batch_first else mixed.transpose(0, 1))
        return output + identity
