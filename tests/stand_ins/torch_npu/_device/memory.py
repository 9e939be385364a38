"""Device memory. Each npu storage keeps a host storage, which holds its bytes."""

from contextlib import contextmanager

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

from .. import simulator

CPU_KEY = DispatchKeySet(DispatchKey.CPU)
_AUTOCAST_KEY = DispatchKeySet(DispatchKey.AutocastCPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset
_EMPTY = torch.empty  # transfer_to_npu wraps the public name
_FP8 = {value for name, value in vars(torch).items() if name.startswith("float8_")}


class Allocation:
    """One block of device memory, counted for as long as it lives."""

    live = 0
    peak = 0

    def __init__(self, host):
        self.host, self.size = host, host.nbytes()
        Allocation.live += self.size
        Allocation.peak = max(Allocation.peak, Allocation.live)

    def __del__(self):
        type(self).live -= self.size


def untraced(function):
    """Hides a kernel from torch.compile, as native code is, without the slow import of dynamo."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


@contextmanager
def on_host():
    """Keeps the caller's default device and CPU autocast away from a kernel's arithmetic."""
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEY):
        yield


def is_npu(value):
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def check_dtype(dtype):
    if dtype == torch.complex128:
        raise RuntimeError(f"the NPU has no {dtype}")
    if dtype in _FP8 and not simulator.is_950():
        raise RuntimeError(f"{simulator.chip_name()} has no {dtype}")


def without_float64(name, tensor):
    """The device holds float64, but few of its kernels take it."""
    if tensor.dtype == torch.float64:
        raise RuntimeError(f"the NPU's {name} has no torch.float64")
    return tensor


def host_alias(tensor):
    """A CPU tensor over the same bytes."""
    check_dtype(tensor.dtype)
    alias = _EMPTY(0, dtype=tensor.dtype, device="cpu")
    block = getattr(tensor.untyped_storage(), "allocation", None)
    _point(alias, block.host if block else alias.untyped_storage(), tensor)
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def device_alias(host):
    """An npu tensor over the same bytes."""
    check_dtype(host.dtype)
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype)
    _point(tensor, _device_storage(host.untyped_storage()), host)
    return tensor


def follow(tensor, host):
    """Gives an npu tensor the size of its host alias, which an op may have resized."""
    storage = tensor.untyped_storage()
    if storage.nbytes() != host.untyped_storage().nbytes():
        _point(tensor, _device_storage(host.untyped_storage()), host)
    elif tensor.shape != host.shape or tensor.stride() != host.stride():
        _point(tensor, storage, host)


def mapped(function, value):
    """Applies a function to each tensor in nested lists and tuples."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def patch_storages():
    """The device has no allocator, so deepcopy and torch.load would crash the process."""
    torch.Tensor.record_stream = lambda tensor, stream: None
    clone, to = torch.UntypedStorage.clone, torch.UntypedStorage.to

    def host_of(storage):
        return storage.allocation.host if storage.device.type == "npu" else storage

    def clone_storage(self):
        return _device_storage(clone(host_of(self))) if self.device.type == "npu" else clone(self)

    def move_storage(self, *, device, non_blocking=False):
        if torch.device(device).type == "npu":
            return self if self.device.type == "npu" else _device_storage(clone(self))
        return to(self, device=device, non_blocking=non_blocking)

    torch.UntypedStorage.clone, torch.UntypedStorage.to = clone_storage, move_storage


def _device_storage(host):
    device = torch.device("npu", 0)
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, host.nbytes())
    storage.allocation = Allocation(host)
    return storage


def _point(tensor, storage, like):
    _SET.redispatch(CPU_KEY, tensor, storage, like.storage_offset(), like.shape, like.stride())
