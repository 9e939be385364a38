"""Says which of torch_npu's names a ported program keeps on a CPU or GPU."""

from compat._base.aliases import is_under
from compat.migration._catalogue._facades import offered_names

NEEDS_AN_NPU = "is not offered by compat, so it fails under --device cpu or cuda"
_IS_SERVED = "is served by compat under --device cpu or cuda"
_PACKAGES = "torch_npu", "torch_npu.contrib", "torch_npu.optim"
# These are about the device, and `--device` redirects them.
_REDIRECTED = [
    f"torch_npu.{name}" for name in ("npu", "contrib.transfer_to_npu", "profiler", "__version__")
]


def what_runs_off_an_npu(name: str) -> str:
    """Return what `scan` says of one of torch_npu's functions or classes, or else ""."""
    if is_under("torch.ops.npu", name):
        return NEEDS_AN_NPU
    is_the_devices = name in _PACKAGES or any(is_under(each, name) for each in _REDIRECTED)
    if is_the_devices or not is_under("torch_npu", name):
        return ""
    module = "torch_npu.optim" if is_under("torch_npu.optim", name) else "torch_npu"
    first = name.removeprefix(f"{module}.").partition(".")[0]
    return _IS_SERVED if first in offered_names(f"compat.{module}") else NEEDS_AN_NPU
