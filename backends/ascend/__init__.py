"""torch_npu's and mx_driving's kernels, kept within their limits and clear of their traps.

Each family's package says which of the vendor's kernels it passes over. These belong to none here:

- `pixel_group` is another algorithm. A pixel joins any region with a near embedding, whether or
  not they touch, and the mask and contours are ignored.
- `npu_fused_bias_leaky_relu` has no backward, copies the bias to the input's size, and writes
  blocks of 32 KB past its result's end.
- `batch_norm_stats` and its kin chain the sums and products that plain torch runs anyway. Their
  backward takes sum(g x) - mean sum(g), which loses its digits when the mean is large.
"""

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
