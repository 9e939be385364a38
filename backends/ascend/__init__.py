"""torch_npu's and mx_driving's kernels, kept within their limits and clear of their traps."""

from compat.backends import Backend
from compat.backends.ascend._libraries import DTYPES, probe

backend = Backend(
    "ascend",
    devices=["npu"],
    probe=probe,
    priority=400,
    dtypes=DTYPES,
    tested="simulated, and held to the vendor's schemas and Python layer; never run on an NPU",
)
