"""The output sites of strided and transposed layers."""

from torch import Tensor

from compat.backends.geometry import Geometry
from compat.backends.onnx import backend
from compat.backends.onnx.sparse._tables import KEYS_FIT, spread_of


@backend.kernel("sparse_output_sites", limits=[KEYS_FIT])
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    return spread_of(geometry).sites
