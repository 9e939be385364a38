"""RoIAlign: the mean or the largest of bilinear samples in each bin."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = ["RoIAlign", "RoIAlignFunction", "roi_align"]


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """Pool RoIs (image, x1, y1, x2, y2) to `[rois, channels, *output_size]`."""
    return ops.roi_align(
        input, rois, output_size, spatial_scale, sampling_ratio, pool_mode, aligned
    )


class RoIAlign(RoILayer):
    """`use_torchvision` needs no torchvision. As there, it always takes the mean."""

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
    apply = staticmethod(roi_align)
