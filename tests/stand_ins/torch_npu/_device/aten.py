"""Runs every ATen op on the device, by running it on host aliases under a real device's rules."""

import warnings
from contextlib import nullcontext
from functools import cache

import torch

from .. import simulator
from . import ai_cpu, memory, random

_library = torch.library.Library("aten", "IMPL")

# These touch no values, though their schemas do not say so.
_UNMARKED_VIEWS = {
    "_unsafe_view",
    "is_same_size",
    "is_set_to",
    "set_",
    "unsafe_split",
    "unsafe_split_with_sizes",
}
_RESIZES = {"resize_", "resize_as_", "_resize_output_"}
_INDEXING = {"index", "_unsafe_index", "index_put", "index_put_", "_index_put_impl_"}
_INDEXING |= {"_unsafe_index_put"}
_GELUS = {"gelu", "gelu_", "gelu_backward"}
# The CPU's kernel adds the rows in 16 bits, which is a fault of its own and not the vendor's.
_SUMMED_IN_FLOAT32 = {"native_layer_norm_backward"}
# These only move float64. torch_npu also takes it in more ops than `ai_cpu.IN_FLOAT64` lists.
_MOVES = {"_local_scalar_dense", "_to_copy", "clone", "copy_", "empty", "empty_strided"}
_MOVES |= {"empty_like", "new_empty", "new_empty_strided", *_RESIZES}
_WAITING_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def register():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_all_op_names():
        # The loops of _foreach ops are right as they stand, and they bump version counters.
        if not qualified.startswith("aten::") or qualified.startswith("aten::_foreach"):
            continue
        if has_kernel(qualified, "CPU") or not (
            has_kernel(qualified, "CompositeImplicitAutograd") or _is_view(qualified)
        ):
            name = qualified.removeprefix("aten::")
            _library.m.impl(name, "PrivateUse1", _kernel(name), False)
    _library.m.impl("view.dtype", "PrivateUse1", _kernel("view.dtype"), False)
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        _library.m.impl("_has_compatible_shallow_copy_type", key, _can_swap_data, False)


@memory.untraced
def _can_swap_data(tensor, other):
    """Lets `Module.to` keep each Parameter object, and so tied weights, as torch_npu does."""
    return all(each.is_cpu or memory.is_npu(each) for each in (tensor, other))


def _is_view(qualified):
    """Views without a CPU kernel work on any device, and `detach` must not pass through Python."""
    name, _, overload = qualified.partition(".")
    returns = torch._C._get_schema(name, overload).returns
    return any(each.alias_info and not each.alias_info.is_write for each in returns)


def _kernel(name):
    def kernel(*args, **kwargs):
        with memory.on_host():
            return _op(name)(args, kwargs)

    return memory.untraced(kernel)


@cache
def _op(name):
    """Looking all of them up at the start would take seconds."""
    return _Op(*name.split("."))


def _is_a_cast_to_float64(given):
    """Tells `x.double()` from a move to the device, which keeps float64."""
    only_casts = given.get("device") is None and given.get("layout") is None
    return only_casts and given.get("dtype") == torch.float64 != given["self"].dtype


class _Op:
    def __init__(self, name, overload="default"):
        self.name = name
        self.op = getattr(getattr(torch.ops.aten, name), overload)
        arguments = self.op._schema.arguments
        tags = set(self.op.tags)
        self.names = [each.name for each in arguments]
        self.written = {each.name for each in arguments if each.is_write}
        self.is_view = name not in _RESIZES and (
            self.op.is_view or torch.Tag.inplace_view in tags or name in _UNMARKED_VIEWS
        )
        self.takes_float64 = name in _MOVES or name.rstrip("_") in ai_cpu.IN_FLOAT64
        self.draws = torch.Tag.nondeterministic_seeded in tags
        self.may_wait = bool(tags & _WAITING_TAGS) or name in ("_unique", "unique_dim_consecutive")
        # A number that torch wrapped as a tensor reaches a Python kernel as a number again.
        self.needs_tensor = set()
        if not torch._C._should_allow_numbers_as_tensors(name):
            self.needs_tensor = {each.name for each in arguments if str(each.type) == "Tensor"}

    def __call__(self, args, kwargs):
        if self.is_view:
            result = self.op.redispatch(memory.CPU_KEY, *args, **kwargs)
            if isinstance(result, torch.Tensor):
                memory.check_dtype(result.dtype)
            return result

        given = dict(zip(self.names, args, strict=False)) | kwargs
        device = given.get("device")
        stays = device is None or device.type == "npu"
        self._check(given, stays)
        pairs = {}

        def lower(tensor):
            if not memory.is_npu(tensor):
                return tensor
            host = memory.host_alias(self._taken(tensor))
            pairs[id(host)] = tensor, host
            return host

        def lift(host):
            if id(host) in pairs:
                return pairs[id(host)][0]
            return memory.device_alias(self._taken(host)) if stays else host

        lowered = {name: memory.mapped(lower, value) for name, value in given.items()}
        for name in self.needs_tensor:
            if isinstance(lowered.get(name), int | float | complex):
                lowered[name] = torch.tensor(lowered[name])
        if device is not None and stays:
            lowered["device"] = torch.device("cpu")
        if self.name == "_to_copy" and _is_a_cast_to_float64(given):
            warnings.warn("the NPU casts to float32 in the place of float64", stacklevel=1)
            lowered["dtype"] = torch.float32
        if self.name in _GELUS:
            lowered["approximate"] = "tanh"
        positional = [lowered.pop(name) for name in self.names[: len(args)]]
        with random.drawing() if self.draws else nullcontext():
            run = self._in_float32 if self.name in _SUMMED_IN_FLOAT32 else self.op
            result = run(*positional, **lowered)
        if simulator.is_dead() and not self.written:
            result = memory.mapped(torch.zeros_like, result)
        if self.written:
            for tensor, host in pairs.values():
                memory.follow(tensor, host)
        slow = ai_cpu.runs_there(self.name, given, result)
        simulator.count_aten(self.name, self._waits(given, stays), self._uploads(given), slow)
        return given["self"] if self.name == "copy_" else memory.mapped(lift, result)

    def _taken(self, tensor):
        return tensor if self.takes_float64 else memory.without_float64(self.name, tensor)

    def _in_float32(self, *args):
        wide = memory.mapped(torch.Tensor.float, list(args))
        return memory.mapped(lambda result: result.to(args[0].dtype), self.op(*wide))

    def _check(self, given, stays):
        device = given.get("device")
        if device is not None and stays and device.index not in (None, 0):
            raise RuntimeError(f"there is no device {device}")
        if given.get("generator") is not None and not random.is_on_the_device(given["generator"]):
            raise RuntimeError("Expected a 'npu' device type for generator but found 'cpu'")
        if self.name == "copy_" or device is not None:
            return
        for name, value in given.items():
            if name == "indices" and self.name in _INDEXING:
                continue
            for each in value if isinstance(value, list | tuple) else [value]:
                if not isinstance(each, torch.Tensor) or memory.is_npu(each):
                    continue
                indexed = name == "self" and self.name in _INDEXING
                if each.dim() or name in self.written or indexed:
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two "
                        f"devices, npu:0 and {each.device}! (argument {name} of {self.op})"
                    )

    def _waits(self, given, stays):
        if self.name == "_to_copy":
            return not stays
        if self.name == "copy_":
            return not memory.is_npu(given["self"])
        if self.name in _INDEXING:
            masks = [each for each in given["indices"] if memory.is_npu(each)]
            return any(each.dtype in (torch.bool, torch.uint8) for each in masks)
        return self.may_wait and given.get("output_size") is None

    def _uploads(self, given):
        if self.name == "_to_copy":
            return not memory.is_npu(given["self"])
        if self.name == "copy_":
            return isinstance(given["src"], torch.Tensor) and not memory.is_npu(given["src"])
        if self.name in _INDEXING:
            return sum(each is not None and each.is_cpu for each in given["indices"])
        return 0
