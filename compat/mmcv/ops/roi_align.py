"""RoIAlign, which pools regions of interest (RoIs) from bilinear samples of a feature map."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import RoILayer
from compat.mmcv.ops._symbolics import roi_align_nodes

__all__ = ["RoIAlign", "RoIAlignFunction", "roi_align"]


@applied
def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """Pool each region of interest (RoI) to a fixed grid of bins, from bilinear samples of a map.

    A sample up to one pixel beyond the outermost pixel centres takes the value at the edge, and one
    further out is 0. An RoI that is not finite gives 0. Only `input` gets a gradient.

    Args:
        input: The feature maps, `[batch, channels, height, width]`.
        rois: `[rois, 5]` in a floating dtype, each `(image, x1, y1, x2, y2)`, where `image` is an
            index into the batch.
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels, such as `1 / 16`
            for a map of stride 16.
        sampling_ratio: The number of samples along each side of a bin. With 0 or less, it is that
            side's length in the map's pixels, rounded up.
        pool_mode: `"avg"` for the mean of a bin's samples, or `"max"` for the largest. The first of
            equal largest samples gets the gradient.
        aligned: Whether the centre of pixel `i` lies at the scaled coordinate `i + 0.5`. Otherwise
            it lies at `i`, and each RoI is made at least one pixel wide and high.

    Returns:
        `[rois, channels, rows, columns]`, in the dtype of `input`.

    Raises:
        ValueError: If an RoI's image is outside the batch. A GPU gives NaN for that RoI instead,
            and raises at a later call or at `compat.synchronize()`.
    """
    return ops.roi_align(
        input, rois, output_size, spatial_scale, sampling_ratio, pool_mode, aligned
    )


class RoIAlign(RoILayer):
    """A layer that pools each region of interest to a fixed grid of bins, by `roi_align`.

    The old keywords `out_size` and `sample_num` work too, with a warning.

    Args:
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels.
        sampling_ratio: The number of samples along a bin's side, or 0 to suit the bin's size.
        pool_mode: `"avg"` or `"max"`.
        aligned: Whether pixel centres lie at half-integers, as for `roi_align`.
        use_torchvision: Whether to take the mean whatever `pool_mode` says, as torchvision does.
            torchvision need not be installed.
    """

    _printed = (*RoILayer._printed, "sampling_ratio", "pool_mode", "aligned", "use_torchvision")

    @renamed_keywords(out_size="output_size", sample_num="sampling_ratio")
    def __init__(
        self,
        output_size: IntOrPair,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: str = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio, self.pool_mode = int(sampling_ratio), pool_mode
        self.aligned, self.use_torchvision = aligned, use_torchvision

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        """Pool `rois` from the maps `input` to `[rois, channels, *output_size]`.

        Args:
            input: `[batch, channels, height, width]`.
            rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`.
        """
        mode = "avg" if self.use_torchvision else self.pool_mode
        return roi_align(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            mode,
            self.aligned,
        )


class RoIAlignFunction(Function):
    """The autograd function whose `apply` is `roi_align`."""

    apply = staticmethod(roi_align)
    symbolic = staticmethod(roi_align_nodes)
