"""Corner pooling, as in CornerNet."""

from typing import ClassVar

from torch import Tensor, nn

from compat._ops._checks.settings import check_choice
from compat._ops.image.feature_maps import running_maximum

__all__ = ["CornerPool"]


class CornerPool(nn.Module):
    """A layer that takes a running maximum along each row or column, moving towards one side.

    Args:
        mode: The side, which is `"top"`, `"bottom"`, `"left"` or `"right"`. With `"top"`, each
            pixel becomes the largest of itself and all the pixels below it.
    """

    cummax_dim_flip: ClassVar[dict[str, tuple[int, bool]]] = {
        "top": (2, True),
        "bottom": (2, False),
        "left": (3, True),
        "right": (3, False),
    }

    def __init__(self, mode: str) -> None:
        super().__init__()
        check_choice("mode", mode, self.cummax_dim_flip)
        self.mode = mode

    def forward(self, x: Tensor) -> Tensor:
        """Return the running maximum of `x`, `[batch, channels, height, width]`, in that shape."""
        return running_maximum(x, *self.cummax_dim_flip[self.mode])
