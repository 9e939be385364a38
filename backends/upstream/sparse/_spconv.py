from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends.geometry import Geometry
from compat.backends.upstream.sparse._tables import (
    Pairs,
    unfit_geometry,
)

DTYPES = (torch.float16, torch.float32)
LIMITS = "up to 4 axes; under 2^31 cells in a batch; no empty tensor"


def spconv_declines(features: Tensor, geometry: Geometry) -> Iterator[str]:
    if features.dtype not in DTYPES or features.shape[1] == 0:
        yield f"spconv has no kernel for {features.shape[1]} channels of {features.dtype}"
    else:
        yield from unfit_geometry(geometry)


def in_our_order(output: Tensor, pairs: Pairs) -> Tensor:
    return output if pairs.order is None else output.index_select(0, pairs.order)
