"""Gives gloo the collectives, reductions, shapes and dtypes that only NCCL has."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp, distributed_c10d

from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._surface import _devices
from compat.migration._run._surface._names import advise, refuse
from compat.migration._run._wrapping import Args, Function, Kwargs, change_arguments, replace, wrap

# It takes torch's function, and a call's arguments by name.
_Collective = Callable[[Function, dict[str, Any]], Any]
_GLOO_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}


class _Finished(dist.Work):
    """The handle of a collective that was over before its call returned."""

    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs

    def wait(self, timeout: Any = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> Any:
        future: Any = torch.futures.Future()
        future.set_result(self._outputs)
        return future


def stand_in_for_nccl() -> None:
    """Wrap the collectives of `torch.distributed`, under both of their paths."""
    collectives: dict[str, _Collective] = {
        "all_gather": _all_gather,
        "all_gather_into_tensor all_gather_single": _all_gather_into_tensor,
        "all_reduce": _all_reduce,
        "all_to_all": _all_to_all,
        "all_to_all_single": _all_to_all_single,
        "broadcast gather scatter": _move,
        "barrier": _barrier,
        "new_subgroups": _new_subgroups,
        "reduce": _reduce,
        "reduce_scatter": _reduce_scatter,
        "reduce_scatter_single reduce_scatter_tensor": _reduce_scatter_tensor,
    }
    for names, collective in collectives.items():
        for name in filter(vars(distributed_c10d).__contains__, names.split()):
            wrap(distributed_c10d, name, _wrapper_for(collective))
            replace(dist, name, getattr(distributed_c10d, name))
    wrap(dist, "is_nccl_available", lambda real: lambda: caller_is_the_program() or real())
    change_arguments(dist, "init_process_group new_group", _without_nccls_options)
    change_arguments(distributed_c10d, "init_process_group new_group", _without_nccls_options)
    advise("Make groups with `torch.distributed.new_group`.", "torch.distributed.ProcessGroupNCCL")
    if "ProcessGroupNCCL" not in vars(dist):
        vars(dist)["__getattr__"] = _offer_nccls_group


class _NcclGroup:
    """Stands for `ProcessGroupNCCL`, which programs name only for its options."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        refuse("torch.distributed.ProcessGroupNCCL")


def _offer_nccls_group(name: str) -> type:
    if name == "ProcessGroupNCCL" and caller_is_the_program():
        return _NcclGroup
    raise AttributeError(f"module 'torch.distributed' has no attribute {name!r}")


def _without_nccls_options(args: Args, kwargs: Kwargs) -> Args:
    kwargs.pop("pg_options", None)
    return args


def _wrapper_for(collective: _Collective) -> Callable[[Function], Function]:
    def make_wrapper(original: Function) -> Function:
        signature = inspect.signature(original)

        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.arguments["group"] == dist.GroupMember.NON_GROUP_MEMBER:
                return original(*args, **kwargs)
            _keep_flags_valid(bound.arguments)
            return collective(original, bound.arguments)

        return call

    return make_wrapper


def _keep_flags_valid(call: dict[str, Any]) -> None:
    """Sum bools as NCCL does. Gloo adds their bytes, and leaves values other than 0 and 1."""
    result = call.get("tensor", call.get("output"))
    if "op" in call and call["op"] == ReduceOp.SUM and getattr(result, "dtype", None) == torch.bool:
        call["op"] = ReduceOp.MAX


def _finished(call: dict[str, Any], outputs: list[Tensor]) -> _Finished | None:
    return _Finished(outputs) if call["async_op"] else None


def _movable(value: Any) -> Any:
    """Return the bytes of a tensor of a dtype that gloo refuses, such as FP8, and else `value`."""
    if isinstance(value, list):
        return [_movable(each) for each in value]
    if isinstance(value, Tensor) and value.dtype not in _GLOO_DTYPES and not value.is_complex():
        return value.detach().unsqueeze(-1).view(torch.uint8)  # The rows keep their numbers.
    return value


def _flat(tensor: Tensor) -> Tensor:
    return tensor.detach().view(-1)


def _factor(call: dict[str, Any]) -> Any:
    """Return what each rank's input is multiplied by before a sum, or `None` for gloo's own ops."""
    op = call["op"]
    if op == ReduceOp.AVG:
        return 1 / dist.get_world_size(call["group"])
    return op.__getstate__()[1] if op == ReduceOp.PREMUL_SUM else None


def _is_mean_of_integers(call: dict[str, Any], tensor: Tensor) -> bool:
    return call["op"] == ReduceOp.AVG and not (tensor.is_floating_point() or tensor.is_complex())


def _reduced(call: dict[str, Any], tensor: Tensor) -> Tensor:
    """Return the call's reduction of a tensor over the ranks, in new memory."""
    result = tensor.detach().clone(memory_format=torch.contiguous_format)
    group: Any = call["group"] or dist.group.WORLD
    factor = _factor(call)
    divides_last = _is_mean_of_integers(call, tensor)
    if factor is not None and not divides_last:
        result.mul_(factor)
    # The group's own method works at once, where a coalescing block would put the function off.
    numbers = torch.view_as_real(result) if result.is_complex() else result
    group.allreduce([numbers], call["op"] if factor is None else ReduceOp.SUM).wait()
    return result.div_(group.size(), rounding_mode="trunc") if divides_last else result


def _move(original: Function, call: dict[str, Any]) -> Any:
    return original(**{name: _movable(value) for name, value in call.items()})


def _barrier(original: Function, call: dict[str, Any]) -> Any:
    return original(**call | {"device_ids": None})


def _new_subgroups(original: Function, call: dict[str, Any]) -> Any:
    return original(**call | {"group_size": call["group_size"] or _devices.count()})


def _all_reduce(original: Function, call: dict[str, Any]) -> Any:
    if (factor := _factor(call)) is None:
        return original(**call)
    tensor = call["tensor"].detach()
    if _is_mean_of_integers(call, tensor):
        return _finished(call, [tensor.copy_(_reduced(call, tensor))])
    tensor.mul_(factor)  # NCCL scales first too, so that a mean in float16 does not overflow.
    return original(**call | {"op": ReduceOp.SUM})


def _reduce(original: Function, call: dict[str, Any]) -> Any:
    # Gloo's own leaves partial sums in the other ranks' tensors.
    result = _reduced(call, call["tensor"])
    if call["dst"] == dist.get_rank() or call.get("group_dst") == dist.get_rank(call["group"]):
        call["tensor"].detach().copy_(result)
    return _finished(call, [call["tensor"]])


def _reduce_scatter(original: Function, call: dict[str, Any]) -> Any:
    inputs, output = call["input_list"], call["output"]
    total = _reduced(call, torch.cat([each.detach().flatten() for each in inputs]))
    parts = total.split_with_sizes([each.numel() for each in inputs])
    output.detach().copy_(parts[dist.get_rank(call["group"])].view_as(output))
    return _finished(call, [output])


def _reduce_scatter_tensor(original: Function, call: dict[str, Any]) -> Any:
    output, whole = _flat(call["output"]), call["input"].detach().flatten()
    ranks, rank = dist.get_world_size(call["group"]), dist.get_rank(call["group"])
    if whole.numel() != ranks * output.numel():  # Gloo's own check ends the process.
        raise ValueError("input tensor must be the same size as output size times world size")
    if _is_mean_of_integers(call, whole):
        output.copy_(_reduced(call, whole).view(ranks, output.numel())[rank])
        return _finished(call, [call["output"]])
    if (factor := _factor(call)) is not None:
        whole, call["op"] = whole * factor, ReduceOp.SUM
    # Gloo's own handle has no future, and fills the output only when it is waited for.
    original(**call | {"output": output, "input": whole, "async_op": False})
    return _finished(call, [call["output"]])


def _all_gather_into_tensor(original: Function, call: dict[str, Any]) -> Any:
    # NCCL asks only that the sizes fit, so the output may be a stack.
    output, part = _flat(call["output_tensor"]), call["input_tensor"].detach().flatten()
    return _move(original, call | {"output_tensor": output, "input_tensor": part})


def _all_gather(original: Function, call: dict[str, Any]) -> Any:
    outputs, tensor = call["tensor_list"], call["tensor"]
    if all(each.shape == tensor.shape for each in outputs):
        return _move(original, call)
    _exchange(outputs, [tensor] * len(outputs), call["group"])
    return _finished(call, outputs)


def _all_to_all(original: Function, call: dict[str, Any]) -> Any:
    _exchange(call["output_tensor_list"], call["input_tensor_list"], call["group"])
    return _finished(call, call["output_tensor_list"])


def _all_to_all_single(original: Function, call: dict[str, Any]) -> Any:
    # A program that turns a GPU's tensor of sizes into a list leaves ours as it is.
    for name in ("output_split_sizes", "input_split_sizes"):
        if isinstance(call[name], Tensor):
            call[name] = call[name].tolist()
    return _move(original, call)


def _exchange(outputs: list[Tensor], inputs: list[Tensor], group: Any) -> None:
    """Send each rank its input, and fill each output from its rank. The sizes may differ."""
    sent = torch.cat([each.detach().flatten() for each in inputs])
    sizes = [each.numel() for each in outputs]
    received = sent.new_empty(sum(sizes))
    dist.all_to_all_single(received, sent, sizes, [each.numel() for each in inputs], group)
    for output, part in zip(outputs, received.split_with_sizes(sizes), strict=True):
        output.detach().copy_(part.view_as(output))
