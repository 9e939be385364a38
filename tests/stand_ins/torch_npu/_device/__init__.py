"""The simulated device: tensors that say "npu", over host memory."""

from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import aten, autocast, collectives, memory, printing


def create(module):
    """Makes the device, with `module` as `torch.npu`."""
    _setup_privateuseone_for_python_backend("npu", module)
    memory.patch_storages()
    printing.patch()
    aten.register()
    autocast.register()
    collectives.register()
