"""torch_npu's functions that are plain torch on any other device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def npu_format_cast(
    input: Tensor,
    acl_format: int,
    *,
    customize_dtype: int | None = None,
    input_dtype: int | None = None,
) -> Tensor:
    """Return `input`, since a format changes only how an NPU stores the same values."""
    if customize_dtype is not None or input_dtype is not None:
        raise NotImplementedError("compat's npu_format_cast takes no dtype")
    return input


def npu_confusion_transpose(
    input: Tensor, perm: Sequence[int], shape: Sequence[int], transpose_first: bool
) -> Tensor:
    """Return `input` permuted by `perm` and reshaped to `shape`, in that order or the other."""
    if transpose_first:
        return input.permute(*perm).reshape(shape).contiguous()
    return input.reshape(shape).permute(*perm).contiguous()


def npu_bmmV2(input: Tensor, mat2: Tensor, output_sizes: Sequence[int]) -> Tensor:
    """Return `input @ mat2`. `output_sizes`, which would sum over batches, must be empty."""
    if output_sizes:
        raise NotImplementedError("compat's npu_bmmV2 takes no output_sizes")
    return torch.matmul(input, mat2)
