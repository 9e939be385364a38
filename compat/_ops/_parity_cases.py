"""Lists the cases of the parity suite."""

import torch

from compat._ops import all_ops
from compat.dispatch import backends
from compat.dispatch._checking.parity import Case


def all_cases(device: torch.device, forced: bool = False) -> list[Case]:
    """Return a case for every op, backend, dtype and sample that may run on this device.

    Samples named "special" hold the FP8 bytes of NaN and infinity, which are a vendor's to choose.
    """
    return [
        Case(op, sample, name, dtype, str(device))
        for op in all_ops().values()
        for name, backend in backends().items()
        if op.name in backend.kernels and backend.serves(device.type, forced)
        for dtype in op.dtypes
        if dtype != torch.float64 or device.type != "npu"
        for sample in op.samples
        if not (sample.startswith("special") and backend.kernels[op.name].needs)
    ]
