"""Norms and scaling over many tensors at once, as clipping a model's gradients needs them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.torch_private import foreach_copy_, foreach_mul_, foreach_norm

# A CPU adds a norm's squares one after another, which over a long tensor loses several digits.
_LONGEST_SUM_ON_A_CPU = 1 << 16


def local_part(tensor: Tensor) -> Tensor:
    """Return this rank's part of a `DTensor`, or any other tensor itself, outside autograd."""
    with torch.no_grad():
        return (tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach()


def norms_of(tensors: Sequence[Tensor], device: torch.device) -> Tensor:
    """Return each tensor's Euclidean norm, as float32 `[tensors]`. With none it is on `device`."""
    if not tensors:
        return torch.zeros(0, dtype=torch.float32, device=device)
    if tensors[0].is_cpu:
        return torch.stack([_norm_in_pieces(tensor) for tensor in tensors])
    return torch.stack(foreach_norm(list(tensors), 2, torch.float32))


def _norm_in_pieces(tensor: Tensor) -> Tensor:
    if tensor.numel() > _LONGEST_SUM_ON_A_CPU:
        pieces = tensor.flatten().split(_LONGEST_SUM_ON_A_CPU)
        tensor = torch.stack([_norm_in_pieces(piece) for piece in pieces])
    norm: Tensor = torch.linalg.vector_norm(tensor.float())
    return norm


def total_norm(norms: Tensor, overflow: Tensor) -> Tensor:
    """Return the norm of the tensors that have these `norms`, as `[1]`.

    If it is not finite, `overflow` is set to 1.
    """
    total: Tensor = torch.linalg.vector_norm(norms, dim=0, keepdim=True)
    overflow.masked_fill_(~total.isfinite().to(overflow.device), 1)
    return total


def scale_into(
    sources: Sequence[Tensor], targets: Sequence[Tensor], scale: float | Tensor, overflow: Tensor
) -> None:
    """Fill each target with its source times `scale`, which is worked out in float32.

    A target may be its source. If a source is not finite, `overflow` is set to 1.
    """
    pairs = list(zip(sources, targets, strict=True))
    for source, target in pairs:
        if source.shape != target.shape:
            shapes = f"{list(source.shape)} and {list(target.shape)}"
            raise ValueError(f"a tensor and its result must have one shape, not {shapes}")
    pairs = [(source, target) for source, target in pairs if source.numel()]
    if not pairs:
        return
    ends = [end for source, _ in pairs for end in source.aminmax()]
    overflow.masked_fill_(~torch.stack(ends).isfinite().all().to(overflow.device), 1)
    factor = scale.reshape(()) if isinstance(scale, Tensor) else scale
    is_plain_copy = not isinstance(factor, Tensor) and factor == 1
    in_place = []
    for source, target in pairs:
        if not is_plain_copy and target.dtype != torch.float32:
            target.copy_(source.float() * factor)
        else:
            in_place.append((source, target))
    if moved := [(source, target) for source, target in in_place if not _is_same(source, target)]:
        foreach_copy_([target for _, target in moved], [source for source, _ in moved])
    if in_place and not is_plain_copy:
        foreach_mul_([target for _, target in in_place], factor)


def _is_same(source: Tensor, target: Tensor) -> bool:
    return source.data_ptr() == target.data_ptr() and source.stride() == target.stride()
