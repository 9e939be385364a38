"""Deformable RoI pooling, which is RoIAlign with an offset for each bin."""

from torch import Tensor, nn

from compat._base.errors import BadValueError
from compat._base.exporting import unflattened
from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._sampling_layers import RoILayer, fill_with_zeros
from compat.mmcv.ops._symbolics import one_node

__all__ = [
    "DeformRoIPool",
    "DeformRoIPoolFunction",
    "DeformRoIPoolPack",
    "ModulatedDeformRoIPoolPack",
    "deform_roi_pool",
]


@applied
def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """Pool each region of interest (RoI) to a fixed grid of bins, each moved by its own offset.

    Without offsets this is `roi_align` with `pool_mode="avg"` and `aligned=True`. `input` and
    `offset` get gradients, and `rois` does not.

    Args:
        input: The feature maps, `[batch, channels, height, width]`.
        rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`, where `image` is an index into the batch.
        offset: `[rois, 2, rows, columns]`, with x before y, in units of `gamma` times the RoI's
            width and height. `None`, or a tensor of shape `[0]`, moves nothing.
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels.
        sampling_ratio: The number of samples along a bin's side, as for `roi_align`.
        gamma: The share of an RoI's side by which an offset of 1 moves a bin.

    Returns:
        `[rois, channels, rows, columns]`, in the dtype of `input`.
    """
    return ops.deform_roi_pool(
        input, rois, offset, output_size, spatial_scale, sampling_ratio, gamma
    )


class DeformRoIPool(RoILayer):
    """A layer that pools regions of interest with given offsets for the bins, by `deform_roi_pool`.

    Its arguments are that function's. It has no parameters.
    """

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
        """Pool `rois` from the maps `input` to `[rois, channels, *output_size]`.

        Args:
            input: `[batch, channels, height, width]`.
            rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`.
            offset: `[rois, 2, *output_size]` or `None`, as for `deform_roi_pool`.
        """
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
    """The base of the pooling layers that predict their bins' offsets, with `offset_fc`."""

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
        """Build a perceptron from a pooled RoI to values for each bin, which start at zero."""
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
        """Return the RoIs pooled without offsets and flattened, and then with predicted ones."""
        plain = super().forward(input, rois).flatten(1)
        if input.shape[1] != self.output_channels:
            raise BadValueError(
                f"input must have {self.output_channels} channels, not {input.shape[1]}"
            )
        offset = unflattened(self.offset_fc(plain), 1, (2, *self.output_size))
        return plain, super().forward(input, rois, offset)


class DeformRoIPoolPack(_PredictsOffsets):
    """A deformable RoI pooling layer that predicts the offsets of its own bins.

    It pools each region of interest without offsets, predicts them from the result with three
    linear layers, and pools again by `deform_roi_pool`. The offsets start at zero.

    Args:
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        output_channels: The number of channels of the feature maps, and so of the result.
        deform_fc_channels: The width of the hidden linear layers.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels.
        sampling_ratio: The number of samples along a bin's side, or 0 to suit the bin's size.
        gamma: The share of an RoI's side by which an offset of 1 moves a bin.
    """

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        """Pool `rois` with predicted offsets, to `[rois, output_channels, *output_size]`.

        Args:
            input: `[batch, output_channels, height, width]`.
            rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`.
        """
        _, moved = self._pool_twice(input, rois)
        return moved


class ModulatedDeformRoIPoolPack(_PredictsOffsets):
    """A deformable RoI pooling layer that predicts an offset and a weight for each of its bins.

    It has the arguments and offsets of `DeformRoIPoolPack`. Two more linear layers and a sigmoid
    give each bin's weight, which starts at 0.5.
    """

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
        """Pool `rois` with predicted offsets and weights, to `[rois, channels, *output_size]`.

        Args:
            input: `[batch, channels, height, width]`, with `output_channels` channels.
            rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`.
        """
        plain, moved = self._pool_twice(input, rois)
        return ops.modulate(moved, self.mask_fc(plain))


class DeformRoIPoolFunction(Function):
    """The autograd function whose `apply` is `deform_roi_pool`."""

    apply = staticmethod(deform_roi_pool)
    symbolic = one_node(
        "mmcv::MMCVDeformRoIPool",
        deform_roi_pool,
        "pooled_height_i,pooled_width_i spatial_scale_f sampling_ratio_f gamma_f",
    )
