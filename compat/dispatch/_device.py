import torch


def device() -> torch.device:
    """The best device here: npu, else cuda, else cpu."""
    # torch_npu adds `torch.npu` as torch loads. It goes first, because mx_driving makes
    # `torch.cuda` answer for the NPU.
    for name in ("npu", "cuda"):
        module = getattr(torch, name, None)
        if module is not None and module.device_count() > 0 and module.is_available():
            return torch.device(name)
    return torch.device("cpu")
