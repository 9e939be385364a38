"""mx_driving's patches of torch_scatter."""

from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["TorchScatter"]


class TorchScatter(VendorsPatch, name="torch_scatter", legacy_name="scatter"):
    """The group that swaps in the NPU's scatters, and does nothing here."""
