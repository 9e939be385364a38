"""`torch_npu.npu.utils`, which mmengine imports to learn whether there is an NPU."""

from .. import simulator

_FAMILIES = {"Ascend310P": 200, "Ascend910B": 220, "Ascend910_93": 250}


def get_soc_version():
    """The first number of the chip's family."""
    if simulator.is_950():
        return 260
    if simulator.chip_name() == "Ascend910B":  # Of the first generation.
        return 104
    return next(n for family, n in _FAMILIES.items() if simulator.chip_name().startswith(family))
