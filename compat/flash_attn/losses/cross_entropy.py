"""Cross-entropy in float32, with an optional z-loss."""

from torch import Tensor, nn

from compat._ops._checks.settings import check_choice
from compat._ops.losses.cross_entropy import reduced
from compat.flash_attn.ops.triton.cross_entropy import cross_entropy_loss

__all__ = ["CrossEntropyLoss"]


class CrossEntropyLoss(nn.Module):
    """Runs `ops.triton.cross_entropy.cross_entropy_loss`, and reduces its rows.

    Args:
        reduction: "none", "sum", or "mean" over the rows that are not ignored.
        return_z_loss: Whether to return the z-loss too, reduced in the same way.
    """

    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: object = None,
        return_z_loss: bool = False,
    ) -> None:
        super().__init__()
        check_choice("reduction", reduction, ("mean", "none", "sum"))
        self.ignore_index, self.reduction = ignore_index, reduction
        self.label_smoothing, self.logit_scale = label_smoothing, logit_scale
        self.lse_square_scale, self.return_z_loss = lse_square_scale, return_z_loss
        self.inplace_backward, self.process_group = inplace_backward, process_group

    def forward(
        self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Return the loss of logits `[rows, classes]` against labels `[rows]`."""
        scales = self.label_smoothing, self.logit_scale, self.lse_square_scale
        options = self.ignore_index, self.inplace_backward, self.process_group
        rows = cross_entropy_loss(input, target, precomputed_lse, *scales, *options)
        loss, z_loss = (reduced(each, target, self.ignore_index, self.reduction) for each in rows)
        return (loss, z_loss) if self.return_z_loss else loss
