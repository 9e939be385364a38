"""The largest row of each group, and that row's number."""

from torch_npu import simulator
from torch_npu._calls.kernel import require

from .. import _C


def scatter_max(updates, indices, out=None, /):
    """A fault reverses the columns of the winners."""
    require(not updates.requires_grad, "its backward is not simulated")
    with simulator.vendor_call("scatter_max"):
        out, winners = _C.scatter_max(updates, indices, out)
        return out, winners.flip(1) if simulator.is_faulty("scatter_max") else winners
