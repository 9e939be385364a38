"""Cross-entropy over a vocabulary that is split among ranks."""

from typing import Any

from torch import Tensor

from compat._ops._checks.tensors import check_floats, check_integer
from compat._ops.losses.cross_entropy import penalised_cross_entropy, reduced

__all__ = ["parallel_cross_entropy"]


def parallel_cross_entropy(
    inp: Tensor,
    target: Tensor,
    label_smoothing: float = 0.0,
    reduce_loss: bool = False,
    dist_process_group: Any = None,
    ignore_idx: int = -100,
    is_cg_capturable: bool = False,
    *,
    overwrite_input: bool = False,
    _input: Tensor | None = None,
) -> Tensor:
    """Return the cross-entropy of each token, or its mean, in at least float32.

    Args:
        inp: This rank's logits, `[batch, tokens, classes]` or `[tokens, batch, classes]`. All ranks
            have equally many classes, in the ranks' order.
        target: A label for each row of `inp`, among the classes of all ranks.
        label_smoothing: The share of the target that is spread over all classes.
        reduce_loss: Whether to return the mean over the rows that are not ignored, as `[1]`.
        dist_process_group: The ranks that share the classes. `None` means this rank alone.
        ignore_idx: A row with this label gives 0.
        is_cg_capturable: Accepted and ignored.
        overwrite_input: Accepted and ignored, so `inp` is never changed.
        _input: An old name for `inp`, which it replaces.

    Returns:
        The losses in the shape of the first two axes of `inp`, which are the same on all ranks.
    """
    inp = inp if _input is None else _input
    check_floats("inp", inp, "batch", "tokens", "classes")
    check_integer("target", target)
    labels = target.flatten()
    if len(labels) != inp.shape[:2].numel():
        raise ValueError(f"target has {len(labels):,} labels for inp of shape {list(inp.shape)}")
    options = label_smoothing, 1.0, 0.0, ignore_idx, dist_process_group
    losses, _ = penalised_cross_entropy(inp.flatten(0, 1), labels, *options)
    if reduce_loss:
        return reduced(losses, labels, ignore_idx, "mean")[None]
    return losses.view(inp.shape[:2])
