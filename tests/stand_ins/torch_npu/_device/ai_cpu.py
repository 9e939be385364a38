"""Which ATen calls an A2 or A3 leaves to its slow AI CPU, by the dtype lists in CANN's source."""

import torch

_FLOATS = {torch.float32, torch.float16, torch.bfloat16}
_PUT = _FLOATS | {torch.int32, torch.int8, torch.bool}
# The dtypes that stay on the vector cores. An op that is not listed always does.
_ON_THE_CORES = {
    "sort": _FLOATS,
    "cumsum": _FLOATS | {torch.int32},
    "nonzero": _FLOATS | {torch.bool, torch.int8, torch.uint8},
    "index_add": _FLOATS | {torch.int32, torch.int16},
    "index_copy": _FLOATS | {torch.int32, torch.int64},
    "index_put": _PUT,
    "index_put_impl": _PUT,
    "unsafe_index_put": _PUT,
    "searchsorted": set(),
    "unique": set(),
    "unique2": set(),
    "unique_dim": set(),
    "unique_consecutive": set(),
    "unique_dim_consecutive": set(),
}
# Some of the ops whose lists have float64, which the vector cores lack.
IN_FLOAT64 = {"abs", "add", "cat", "div", "eq", "fill", "le", "lt", "mul", "neg", "stack", "sub"}
IN_FLOAT64 |= {"sum", "zero"}


def runs_there(name, given, result):
    name = name.strip("_")
    if name in IN_FLOAT64:
        return (
            any(
                getattr(each, "dtype", None) == torch.float64 and each.device.type == "npu"
                for each in given.values()
            )
            or getattr(result, "dtype", None) == torch.float64
        )
    if name not in _ON_THE_CORES:
        return False
    if "index_put" in name and _has_a_gap(given["indices"]):
        return True
    decides = result if name == "cumsum" else given["self"]
    return getattr(decides, "dtype", None) not in _ON_THE_CORES[name]


def _has_a_gap(indices):
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    return axes[-1] - axes[0] >= len(axes)
