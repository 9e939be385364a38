"""Stands in for the GPUs of `DataParallel`, `DistributedDataParallel` and `torch.cuda.comm`."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from compat._base.torch_private import tree_leaves, tree_map, tree_map_only
from compat.migration._install._after_import import after_import
from compat.migration._run._surface import _devices
from compat.migration._run._surface._names import advise, keep, refuse, returning, stand_in
from compat.migration._run._wrapping import Function, wrap


def stand_in_for_several_gpus() -> None:
    """Split a batch among the GPUs that the program names, and run the parts in turn."""
    wrap(nn.DataParallel, "__init__", _wrap_init)
    wrap(nn.DataParallel, "forward", _wrap_forward)
    wrap(DistributedDataParallel, "__init__", _wrap_distributed_init)
    wrap(nn.parallel, "data_parallel", lambda original: _data_parallel)
    wrap(nn.parallel, "scatter", lambda original: _scatter_arguments)
    wrap(nn.parallel, "gather", lambda original: _gather_outputs)
    wrap(nn.parallel, "replicate", lambda original: _replicate)
    advise("Wrap the module in `torch.nn.DataParallel`.", "torch.nn.parallel.replicate")
    after_import("torch.cuda.comm", _stand_in_for_comm)
    stand_in(torch.cuda.nccl, **returning(False, "is_available"))
    keep("torch.cuda.comm", " ".join(_COMM))
    advise("Use `torch.distributed`, with one process for each GPU.", "torch.cuda.nccl")


def _wrap_init(original: Function) -> Function:
    def initialise(
        self: Any,
        module: nn.Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        original(self, module)  # It finds no GPU, and leaves `device_ids` empty.
        self.dim, self.output_device, self.src_device_obj = dim, 0, torch.device("cpu")
        self.compat_replicas = len(device_ids or [0])
        if type(self).scatter is not nn.DataParallel.scatter:
            self.device_ids = _numbers(device_ids or [0])

    return initialise


def _wrap_forward(original: Function) -> Function:
    def forward(self: Any, *inputs: Any, **kwargs: Any) -> Any:
        if (replicas := getattr(self, "compat_replicas", 1)) == 1:
            return original(self, *inputs, **kwargs)
        if not self.device_ids:
            return _data_parallel(self.module, inputs, range(replicas), None, self.dim, kwargs)
        shares = list(zip(*self.scatter(inputs, kwargs, self.device_ids), strict=True))
        return _run_in_turn(self.module, shares or [((), {})], self.dim)

    return forward


def _wrap_distributed_init(original: Function) -> Function:
    def initialise(
        self: Any,
        module: nn.Module,
        device_ids: Any = None,
        output_device: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        original(self, module, None, None, *args, **kwargs)  # It refuses them for a CPU's module.
        if device_ids and type(self).scatter is not DistributedDataParallel.scatter:
            self.device_ids = _numbers(device_ids)

    return initialise


def _numbers(devices: Sequence[Any]) -> list[int]:
    """Return the `device_ids` of a subclass with its own `scatter`, which it skips without them."""
    return [_devices.index_of(each) or 0 for each in devices]


def _data_parallel(
    module: nn.Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    if not isinstance(inputs, tuple):
        inputs = () if inputs is None else (inputs,)
    if device_ids is None or len(device_ids) == 1:
        return module(*inputs, **(module_kwargs or {}))
    return _run_in_turn(module, _split((inputs, module_kwargs or {}), len(device_ids), dim), dim)


def _run_in_turn(module: nn.Module, shares: Sequence[Any], dim: int) -> Any:
    """Return what the replicas give. As on GPUs, only the first one's buffers are kept."""
    first, *others = shares
    copies = [{name: each.clone() for name, each in module.named_buffers()} for _ in others]
    outputs = [module(*first[0], **first[1])]
    for buffers, (args, kwargs) in zip(copies, others, strict=True):
        outputs.append(torch.func.functional_call(module, buffers, args, kwargs))
    return _gather_outputs(outputs, None, dim)


def _scatter_arguments(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> Any:
    shares = _split(inputs, len(target_gpus), dim)
    return tuple(shares) if isinstance(inputs, Tensor) else shares


def _gather_outputs(outputs: Any, target_device: Any, dim: int = 0) -> Any:
    return tree_map(_joiner(dim), *outputs)


def _replicate(*args: Any, **kwargs: Any) -> NoReturn:
    refuse("torch.nn.parallel.replicate")


def _split(arguments: Any, replicas: int, dim: int) -> list[Any]:
    """Return each replica's arguments. A small batch leaves the last replicas out."""
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
    used = min((len(tensor.chunk(replicas, dim)) for tensor in tensors), default=replicas)

    def share(index: int) -> Any:
        return tree_map_only(Tensor, lambda x: x.chunk(replicas, dim)[index].clone(), arguments)

    return [share(index) for index in range(used)]


def _joiner(dim: int) -> Callable[..., Any]:
    def join(*parts: Any) -> Any:
        if parts[0] is None:
            return None
        if not isinstance(parts[0], Tensor):
            raise TypeError(
                f"compat cannot gather a {type(parts[0]).__name__} from DataParallel's replicas; "
                "return tensors, in tuples, lists or dicts"
            )
        return torch.cat(torch.atleast_1d(parts), dim)

    return join


def _stand_in_for_comm() -> None:
    from torch.cuda import comm

    vars(comm).update(_COMM)


def _filled(outputs: Sequence[Tensor], values: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(output.copy_(value) for output, value in zip(outputs, values, strict=True))


def _broadcast(tensor: Tensor, devices: Any = None, *, out: Any = None) -> tuple[Tensor, ...]:
    if out is not None:
        return _filled(out, [tensor] * len(out))
    return tuple(tensor.clone() for _ in devices)


def _broadcast_coalesced(tensors: Sequence[Tensor], devices: Any, buffer_size: int = 0) -> Any:
    return [list(tensors), *[[tensor.clone() for tensor in tensors] for _ in devices[1:]]]


def _reduce_add(inputs: Sequence[Tensor], destination: Any = None) -> Tensor:
    return sum(inputs[1:], inputs[0].clone())


def _reduce_add_coalesced(inputs: Any, destination: Any = None, buffer_size: int = 0) -> Any:
    return tuple(map(_reduce_add, zip(*inputs, strict=True)))


def _scatter(
    tensor: Tensor,
    devices: Any = None,
    chunk_sizes: Sequence[int] | None = None,
    dim: int = 0,
    streams: Any = None,
    *,
    out: Any = None,
) -> tuple[Tensor, ...]:
    if out is not None:
        return _filled(out, tensor.split_with_sizes([each.size(dim) for each in out], dim))
    if chunk_sizes is None:
        return tuple(part.clone() for part in tensor.chunk(len(devices), dim))
    return tuple(part.clone() for part in tensor.split_with_sizes(chunk_sizes, dim))


def _gather(tensors: Any, dim: int = 0, destination: Any = None, *, out: Any = None) -> Tensor:
    return torch.cat(list(tensors), dim, out=out)


_COMM = {
    "broadcast": _broadcast,
    "broadcast_coalesced": _broadcast_coalesced,
    "gather": _gather,
    "reduce_add": _reduce_add,
    "reduce_add_coalesced": _reduce_add_coalesced,
    "scatter": _scatter,
}
