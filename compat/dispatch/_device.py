import torch

from compat.dispatch._registry import backends


def device() -> torch.device:
    """The best device here: npu, else cuda, else cpu."""
    # The NPU goes first, because mx_driving makes `torch.cuda` answer for it.
    if backends()["ascend"].available:
        return torch.device("npu")
    if torch.cuda.device_count() > 0 and torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("cpu")
