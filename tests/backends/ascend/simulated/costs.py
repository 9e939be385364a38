"""Counts what a call costs on the simulated NPU. These counts, not a clock, stand for its speed."""

import gc
import warnings
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves
from torch_npu import simulator

import compat
from compat.dispatch._policy import self_checking

MIB = 2**20


@dataclass(frozen=True)
class Costs:
    """Views are free. Memory is the device's, in MiB, over what was there before the call."""

    calls: int
    waits: int  # Reads of a value or of a result's size, each of which drains the device's queue.
    uploads: int
    peak: float
    held: float  # Still there after forward, the results aside: what backward keeps alive.
    by_name: Counter = field(repr=False)


def measure(function, *args, backward=False, backend="portable"):
    """The costs of one `function(*args)`, and of its backward pass if that is asked for.

    The default backend keeps every op on plain torch; `None` lets the vendor's kernels in.
    """
    gc.collect()
    before = torch.npu.memory_allocated()
    torch.npu.reset_peak_memory_stats()
    with warnings.catch_warnings(), compat.use_backend(backend), self_checking.override(False):
        warnings.simplefilter("ignore", compat.FallbackWarning)
        with simulator.watch() as seen:
            results = [leaf for leaf in tree_leaves(function(*args)) if _is_on_device(leaf)]
            held = torch.npu.memory_allocated() - before - _bytes_of(results)
            if backward:
                outputs = [result for result in results if result.requires_grad]
                torch.autograd.backward(outputs, [output.detach() for output in outputs])
    peak = torch.npu.max_memory_allocated() - before
    calls = seen.aten.total() + seen.vendor.total() + seen.vendor_backward.total()
    return Costs(calls, seen.waits, seen.uploads, peak / MIB, max(held, 0) / MIB, seen.aten)


def _is_on_device(value):
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def _bytes_of(tensors):
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
