"""The `symbolic`s of mmcv's autograd functions, for the subclasses and tools that call them.

A plain export does not use them, since most write an operator that only mmcv's plug-ins know.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from compat._ops._checks.settings import IntOrPair, int_pair

_TYPES = {"i": int, "f": float, "s": str}


def one_node(kind: str, op: Callable[..., Any], settings: str, outputs: int = 1) -> Any:
    """Return a `symbolic` that takes the arguments of `op`, and writes one node.

    `settings` has a word for each of the last parameters, which is its attribute with the type's
    suffix. `a_i,b_i` splits a pair, `a_ii` keeps one whole, and `-` drops the argument. The
    parameters before them are the node's inputs, unless they are `None`.
    """
    signature, words = inspect.signature(op), settings.split()

    def symbolic(g: Any, *args: Any, **kwargs: Any) -> Any:
        """Write the node that mmcv writes for these arguments of `apply`."""
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs = [value for value in bound.args[: -len(words)] if value is not None]
        attributes: dict[str, Any] = {}
        for word, value in zip(words, bound.args[-len(words) :], strict=True):
            if "," in word:
                attributes.update(zip(word.split(","), int_pair(word, value), strict=True))
            elif word.endswith("_ii"):
                attributes[word[:-1]] = int_pair(word, value, 0)
            elif word != "-":
                attributes[word] = _TYPES[word[-1]](value)
        return g.op(kind, *inputs, outputs=outputs, **attributes)

    return staticmethod(symbolic)


def roi_align_nodes(
    g: Any,
    input: Any,
    rois: Any,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Any:
    """Write ONNX's `RoiAlign` for these arguments of `apply`, in the form that the opset has."""

    def constant(numbers: Any) -> Any:
        return g.op("Constant", value_t=torch.tensor(numbers, device="cpu"))

    images, boxes = (g.op("Gather", rois, constant(each), axis_i=1) for each in (0, [1, 2, 3, 4]))
    images = g.op("Cast", images, to_i=torch.onnx.TensorProtoDataType.INT64)
    options: dict[str, Any] = {"mode_s": pool_mode, "sampling_ratio_i": max(sampling_ratio, 0)}
    options["output_height_i"], options["output_width_i"] = int_pair("output_size", output_size)
    if g.opset >= 16:
        mode = "half_pixel" if aligned else "output_half_pixel"
        options["coordinate_transformation_mode_s"] = mode
    elif aligned:
        boxes = g.op("Sub", boxes, constant(0.5 / spatial_scale))
    return g.op("RoiAlign", input, boxes, images, spatial_scale_f=spatial_scale, **options)
