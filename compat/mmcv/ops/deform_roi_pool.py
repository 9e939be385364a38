"""Deformable RoI pooling: RoIAlign with an offset for each bin."""

from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._sampling_layers import RoILayer, fill_with_zeros

__all__ = [
    "DeformRoIPool",
    "DeformRoIPoolFunction",
    "DeformRoIPoolPack",
    "ModulatedDeformRoIPoolPack",
    "deform_roi_pool",
]


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """`offset` is `[rois, 2, *output_size]`: x then y, in `gamma` times the RoI's sides."""
    return ops.deform_roi_pool(
        input, rois, offset, output_size, spatial_scale, sampling_ratio, gamma
    )


class DeformRoIPool(RoILayer):
    _printed = (*RoILayer._printed, "sampling_ratio", "gamma")

    def __init__(
        self,
        output_size: IntOrPair,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio, self.gamma = int(sampling_ratio), float(gamma)

    def forward(self, input: Tensor, rois: Tensor, offset: Tensor | None = None) -> Tensor:
        return deform_roi_pool(
            input,
            rois,
            offset,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            self.gamma,
        )


class _PredictsOffsets(DeformRoIPool):
    def __init__(
        self,
        output_size: IntOrPair,
        output_channels: int,
        deform_fc_channels: int = 1024,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio, gamma)
        self.output_channels, self.deform_fc_channels = output_channels, deform_fc_channels
        self.offset_fc = self._make_head(hidden_layers=2, values_per_bin=2)

    def _make_head(self, hidden_layers: int, values_per_bin: int) -> nn.Sequential:
        bins = self.output_size[0] * self.output_size[1]
        head = nn.Sequential()
        width = bins * self.output_channels
        for _ in range(hidden_layers):
            head.append(nn.Linear(width, self.deform_fc_channels))
            head.append(nn.ReLU(inplace=True))
            width = self.deform_fc_channels
        last = nn.Linear(width, bins * values_per_bin)
        fill_with_zeros(last.parameters())
        return head.append(last)

    def _pool_twice(self, input: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        plain = super().forward(input, rois).flatten(1)
        if input.shape[1] != self.output_channels:
            raise ValueError(
                f"input must have {self.output_channels} channels, not {input.shape[1]}"
            )
        offset = self.offset_fc(plain).unflatten(1, (2, *self.output_size))
        return plain, super().forward(input, rois, offset)


class DeformRoIPoolPack(_PredictsOffsets):
    """Predicts the offsets from the RoIs as pooled without them."""

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        _, moved = self._pool_twice(input, rois)
        return moved


class ModulatedDeformRoIPoolPack(_PredictsOffsets):
    """Predicts an offset and a weight for each bin."""

    def __init__(
        self,
        output_size: IntOrPair,
        output_channels: int,
        deform_fc_channels: int = 1024,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__(
            output_size, output_channels, deform_fc_channels, spatial_scale, sampling_ratio, gamma
        )
        self.mask_fc = self._make_head(hidden_layers=1, values_per_bin=1).append(nn.Sigmoid())

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        plain, moved = self._pool_twice(input, rois)
        return ops.modulate(moved, self.mask_fc(plain))


class DeformRoIPoolFunction(Function):
    apply = staticmethod(deform_roi_pool)
