"""A weight's gradient in C++, by the dot product that adds bfloat16's products to float32."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.cpu import backend
from compat.backends.cpu._native import has_bfloat16_dot, native

_FEWEST_ROWS = 48


def _gives_way(grad: Tensor, x: Tensor, *_: object) -> Iterator[str]:
    if not _uses_dot_products(x):
        yield "without a fast dot product for these factors, torch's float32 product is as quick"
    elif len(x) < _FEWEST_ROWS:
        yield "with so few rows, writing the product out costs more than the dot product saves"


@backend.kernel("weight_gradient", dtypes=[torch.float16, torch.bfloat16], gives_way=_gives_way)
def weight_gradient(
    grad: Tensor, x: Tensor, total: Tensor, overwrite: bool, in_place: bool
) -> Tensor:
    product = _product(grad, x)
    if overwrite:
        return product
    return total.add_(product) if in_place else total + product


def _uses_dot_products(x: Tensor) -> bool:
    return x.dtype == torch.bfloat16 and has_bfloat16_dot()


def _new_product(grad: Tensor, x: Tensor) -> Tensor:
    return x.new_empty(grad.shape[1], x.shape[1], dtype=torch.float32)


@library_op("weight_gradient", fake=_new_product, multiplies=True)
def _product(grad: Tensor, x: Tensor) -> Tensor:
    return native().weight_gradient(grad.contiguous(), x.contiguous(), _uses_dot_products(x))
