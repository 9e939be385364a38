"""mx_driving's patches of mmengine."""

from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["OptimizerWrapper"]


class OptimizerWrapper(VendorsPatch, name="optimizer_wrapper"):
    """The group that swaps in the NPU's clipping of gradients, and does nothing here."""
