"""Makes a GPU's tensors on the CPU, and notes where each would have been."""

from typing import Any

import torch
from torch import Tensor

from compat._base.torch_private import DeviceContext, context_device, plain_storage
from compat.migration._run import _random
from compat.migration._run._copies import finish_move
from compat.migration._run._cuda_on_cpu import TensorType
from compat.migration._run._places import (
    DEVICES,
    ON_THE_GPU,
    Caller,
    Place,
    caller,
    note_place,
    place_beside,
    place_named,
)
from compat.migration._run._wrapping import Args, Function, Kwargs, wrap

_FROM_NOTHING = """
    arange bartlett_window blackman_window empty empty_permuted empty_strided eye full
    hamming_window hann_window kaiser_window linspace logspace ones range scalar_tensor
    sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros
    empty_like full_like ones_like zeros_like
"""
_RANDOM = "normal rand rand_like randint randint_like randn randn_like randperm"
_CONVERSIONS = "as_tensor asarray"
FUNCTIONS = f"{_FROM_NOTHING} {_RANDOM} {_CONVERSIONS}"
METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"


def stand_in_for_factories() -> None:
    """Wrap every function that takes the device of a new tensor."""
    wrap(torch, _FROM_NOTHING, _wrap_factory)
    wrap(torch, _RANDOM, lambda original: _wrap_factory(original, is_random=True))
    wrap(torch, _CONVERSIONS, _wrap_conversion)
    wrap(torch, "from_file from_numpy frombuffer", _wrap_import)
    wrap(torch.fft, "fftfreq rfftfreq", _wrap_factory)
    wrap(torch.nested, "as_nested_tensor nested_tensor", _wrap_factory)
    wrap(Tensor, METHODS, _wrap_factory)
    wrap(TensorType, "__call__", _wrap_tensor_type)
    wrap(Tensor, "__init__", _wrap_tensor_init)
    # By this name dynamo knows the class in `x.type(torch.cuda.HalfTensor)`.
    TensorType.__module__, TensorType.__qualname__ = "torch", "tensortype"
    wrap(DeviceContext, "__init__", _wrap_device_context)


def _redirect_device(args: Args, kwargs: Kwargs, asker: Caller) -> Place | None:
    """Return the place of a factory's result, and name the CPU in its keywords for a GPU."""
    kwargs.pop("pin_memory", None)
    if (device := kwargs.get("device")) is not None:
        if place := place_named(device):
            kwargs["device"] = DEVICES[place]
    elif (model := _first_tensor(args, kwargs)) is not None:
        place = place_beside(model)
    else:
        device = context_device()
        place = Place.HOST if device is None else place_named(device)
    if place is Place.HOST and asker in ("compat", "graph"):
        # compat's layers stand for a GPU's, and a graph has forgotten what its devices stood for.
        if device is not None:
            return Place.PROBABLY_GPU
        return Place.UNKNOWN if asker == "compat" else place
    return place


def _first_tensor(args: Args, kwargs: Kwargs) -> Tensor | None:
    first = args[0] if args else kwargs.get("input", kwargs.get("mean"))
    if isinstance(first, Tensor):
        return first
    return kwargs.get("out")


def _wrap_factory(original: Function, is_random: bool = False) -> Function:
    # A tensor that is given to `arange` or `zeros` is only a number, and says nothing of the place.
    name = original.__name__
    follows_a_tensor = name.endswith("_like") or name.startswith(("new", "normal", "tensor"))

    def make(*args: Any, **kwargs: Any) -> Any:
        place = _redirect_device(args if follows_a_tensor else (), kwargs, caller())
        if is_random:
            result = _random.draw(original, args, kwargs, on_the_host=place is Place.HOST)
        else:
            result = original(*args, **kwargs)
        if place and isinstance(result, Tensor) and "out" not in kwargs:
            note_place(result, place)
        return result

    return make


def _wrap_conversion(original: Function) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        data = args[0] if args else kwargs.get("data", kwargs.get("obj"))
        asker = caller()
        names_a_device = kwargs.get("device") is not None or context_device() is not None
        place = _redirect_device((), kwargs, asker)
        result = original(*args, **kwargs)
        if not (place and isinstance(result, Tensor)):
            return result
        if not isinstance(data, Tensor):
            if place in ON_THE_GPU and _borrows_memory(result):
                result = result.detach().clone().requires_grad_(result.requires_grad)
            note_place(result, place)
        elif names_a_device and kwargs.get("copy") is not False:
            is_an_alias = plain_storage(result) is plain_storage(data)
            return finish_move(result if is_an_alias else data, result, place, asker)
        return result

    return convert


def _borrows_memory(tensor: Tensor) -> bool:
    """Tell whether a tensor shares the memory of a NumPy array or another buffer."""
    storage = plain_storage(tensor)
    return storage is not None and not storage.resizable()


def _wrap_import(original: Function) -> Function:
    def share(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        note_place(result, Place.HOST)
        return result

    return share


def _wrap_tensor_type(original: Function) -> Function:
    def construct(cls: TensorType, *args: Any, **kwargs: Any) -> Any:
        result = original(cls, *args, **kwargs)
        if cls.__module__ == "torch.cuda":
            result = result.clone() if _borrows_memory(result) else result
            note_place(result, Place.GPU)
        elif not _makes_a_view(args):
            note_place(result, Place.HOST)
        return result

    return construct


def _wrap_tensor_init(original: Function) -> Function:
    def __init__(self: Tensor, *args: Any, **kwargs: Any) -> None:
        if type(self).__new__ is Tensor.__new__ and not _makes_a_view(args):
            note_place(self, Place.HOST)
        # A subclass may have a later base with a constructor. `object`'s refuses arguments.
        if super(Tensor, type(self)).__init__ is not original:
            super(Tensor, self).__init__(*args, **kwargs)

    return __init__


def _makes_a_view(args: Args) -> bool:
    """Tell whether a legacy constructor was given a tensor or a storage, and so keeps its place."""
    return bool(args) and isinstance(args[0], Tensor | torch.TypedStorage | torch.UntypedStorage)


def _wrap_device_context(original: Function) -> Function:
    def __init__(self: Any, device: Any) -> None:
        place = place_named(device)
        original(self, "cpu" if place else device)
        if place:
            self.device = DEVICES[place]

    return __init__
