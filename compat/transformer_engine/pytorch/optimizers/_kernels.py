"""The functions that `multi_tensor_applier` calls. None has a use for its `chunk_size`."""

from collections.abc import Sequence

from torch import Tensor

from compat._ops.transformer.tensor_lists import norms_of, scale_into, total_norm

TensorLists = Sequence[Sequence[Tensor]]


def multi_tensor_l2norm(
    chunk_size: int, noop_flag: Tensor, tensor_lists: TensorLists, per_tensor: bool | None = False
) -> tuple[Tensor, Tensor]:
    """Return the norm of one list's tensors together, `[1]`, and each one's if `per_tensor`.

    Both are float32, and the second is otherwise empty. A norm that is not finite sets `noop_flag`.
    """
    norms = norms_of(tensor_lists[0], noop_flag.device)
    return total_norm(norms, noop_flag), norms if per_tensor else norms[:0]


def multi_tensor_unscale_l2norm(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: TensorLists,
    inv_scale: Tensor,
    per_tensor: bool | None = False,
) -> tuple[Tensor, Tensor]:
    """Return what `multi_tensor_l2norm` gives for the tensors times `inv_scale`, which is `[1]`."""
    total, norms = multi_tensor_l2norm(chunk_size, noop_flag, tensor_lists, per_tensor)
    return total * inv_scale.abs(), norms * inv_scale.abs()


def multi_tensor_scale(
    chunk_size: int, noop_flag: Tensor, tensor_lists: TensorLists, scale: float
) -> None:
    """Fill the second list's tensors with the first's times `scale`. The lists may be the same.

    An input that is not finite sets `noop_flag` to 1.
    """
    sources, targets = tensor_lists
    scale_into(sources, targets, scale, noop_flag)


def multi_tensor_scale_tensor(
    chunk_size: int, is_infinite: Tensor, tensor_lists: TensorLists, scale: Tensor
) -> None:
    """Do as `multi_tensor_scale` does, with a `scale` of one element that stays on its device."""
    sources, targets = tensor_lists
    scale_into(sources, targets, scale, is_infinite)
