"""The layers of real models, at the sizes at which those are trained."""

from typing import NamedTuple

import torch

from compat._bench.models import bevformer, lidar, llama, point_transformer, resnet
from compat._bench.models.layer import Layer


class Model(NamedTuple):
    """A model's layers by name, and the dtypes in which each is checked."""

    layers: dict[str, Layer]
    dtypes: tuple[torch.dtype, ...]


# The rounding of 16 bits would hide a small error, so each runs in float32 too.
_WITH_HALF = torch.float32, torch.float16
MODELS = {
    "bevformer": Model(bevformer.LAYERS, _WITH_HALF),  # The longest, so that jobs end together.
    "second": Model(lidar.SECOND, _WITH_HALF),
    "centerpoint": Model(lidar.CENTERPOINT, _WITH_HALF),
    "resnet-dcn": Model(resnet.LAYERS, _WITH_HALF),
    "llama": Model(llama.LAYERS, (torch.float32, torch.bfloat16)),
    "ptv3": Model(point_transformer.LAYERS, _WITH_HALF),
}
