"""What the kernels over Pointcept's two extensions share."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.upstream._mmcv_launch import on_a_gpu

UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)


def _is_on_the_default_stream(*tensors: Tensor) -> bool:
    first = tensors[0]
    if not first.is_cuda:
        return on_a_gpu(first)
    is_current = first.device.index == torch.cuda.current_device()
    return is_current and torch.cuda.current_stream() == torch.cuda.default_stream()


# The extensions select no device, and launch or copy on the default stream.
DEFAULT_STREAM = Limit("the current GPU and its default stream", _is_on_the_default_stream)
