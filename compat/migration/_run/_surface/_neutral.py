"""Stands in for torch's device-neutral API, and for its other calls that take a GPU's options."""

from typing import Any

import torch
from torch.utils.data import DataLoader

from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._surface import _devices, _memory, _streams
from compat.migration._run._surface._names import returning, stand_in
from compat.migration._run._wrapping import Args, Function, Kwargs, change_arguments, wrap


def stand_in_for_the_accelerator() -> None:
    """Make `torch.accelerator` agree with `torch.cuda`."""
    real = torch.accelerator.current_accelerator
    size = _devices.TOTAL_MEMORY

    def current_accelerator(*args: Any, **kwargs: Any) -> Any:
        return torch.device("cuda") if caller_is_the_program() else real(*args, **kwargs)

    stand_in(
        torch.accelerator,
        current_accelerator=current_accelerator,
        is_available=lambda: caller_is_the_program(),
        device_count=lambda: _devices.count() if caller_is_the_program() else 0,
        current_device_index=lambda: _devices.current_index(),
        current_device_idx=lambda: _devices.current_index(),
        set_device_index=lambda device: _devices.choose(device),
        set_device_idx=lambda device: _devices.choose(device),
        device_index=type("device_index", (_devices.Device,), {}),
        current_stream=lambda device=None: _streams.current(),
        set_stream=lambda stream: _streams.choose(stream),
        **returning(None, f"{_memory.RESETS} empty_host_cache synchronize"),
        **_memory.readings(int, _memory.FIGURES),
        **_memory.readings(_memory.flat_statistics, "memory_stats"),
        **_memory.readings(lambda: (size, size), "get_memory_info"),
    )
    wrap(torch, "get_device_module", _wrap_get_device_module)


def _wrap_get_device_module(original: Function) -> Function:
    def get_device_module(device: Any = None) -> Any:
        # A tensor's device names the CPU even where it stands for the GPU.
        may_be_the_gpu = device is None or device == torch.device("cpu")
        if str(device).startswith(("cuda", "npu")) or (may_be_the_gpu and caller_is_the_program()):
            return torch.cuda  # `torch.cpu` lacks most of what this has, or stands in for.
        return original(device)

    return get_device_module


def drop_options_for_a_gpu() -> None:
    """Have loaders and optimizers ignore the options that only a GPU could follow."""
    if hasattr(torch.jit, "load"):
        change_arguments(torch.jit, "load", _load_on_the_cpu)
    wrap(DataLoader, "__init__", _without_pinning)
    wrap(torch.optim.Optimizer, "add_param_group __setstate__", _never_capturable)
    wrap(
        torch.UntypedStorage, "pin_memory", lambda original: lambda self, device=None: self.clone()
    )


def _load_on_the_cpu(args: Args, kwargs: Kwargs) -> Args:
    place = args[1] if len(args) > 1 else kwargs.pop("map_location", None)
    if str(place) != "meta":  # With none, a file that was saved on a GPU would go back there.
        place = "cpu"
    if not args:
        kwargs["map_location"] = place
        return args
    return (args[0], place, *args[2:])


def _without_pinning(original: Function) -> Function:
    def initialise(loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        loader.pin_memory, loader.pin_memory_device = False, ""

    return initialise


def _never_capturable(original: Function) -> Function:
    def update(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        for group in optimizer.param_groups:
            if group.get("capturable"):
                group["capturable"] = False

    return update
