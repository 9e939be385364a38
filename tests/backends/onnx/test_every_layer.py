"""Each layer of the training catalogue is exported at one size and run at others, or is refused."""

from functools import partial

import pytest

from ...models.training.catalogue import EXAMPLES
from .exporting import BOTH_IF_ASKED, EVERY_EXPORT, Calls, assert_exports, exported

REFUSED = {
    "flash_attn.CrossEntropyLoss": "cross-entropy",
    "mmcv.SigmoidFocalLoss": "sigmoid_focal_loss",
    "mmcv.SoftmaxFocalLoss": "softmax_focal_loss",
    "transformer_engine.GroupedLinear": "grouped_matmul",
}
# These examples call `len` themselves, or give a count that only a graph has as a tensor.
LEFT_OUT = {
    "mx_driving.Voxelization",
    "transformer_engine.Fp8Padding",
    "transformer_engine.RotaryPositionEmbedding",
}
EVERY_LAYER = [
    name
    for name, example in EXAMPLES.items()
    if example.recipe is None and name not in {*REFUSED, *LEFT_OUT}
]
# They do work in plain torch, which no op's test exports.
SOME_LAYERS = [
    "mmcv.CrissCrossAttention",
    "spconv.AddTableMisaligned",
    "spconv.RemoveDuplicate",
    "spconv.SparseGlobalAvgPool",
    "spconv.SparseGlobalMaxPool",
    "spconv_1.SubMConv3d",
]


def model_and_samples(name):
    example = EXAMPLES[name]
    layer = example.module()
    samples = [[x.detach() for x in example.draw(size)] for size in (5, 11, 1)]
    return Calls(partial(example.forward, layer), layer).eval(), samples


@BOTH_IF_ASKED
@pytest.mark.parametrize("name", EVERY_LAYER if EVERY_EXPORT else SOME_LAYERS)
def test_a_layer_takes_other_sizes(name, dynamo):
    assert_exports(*model_and_samples(name), dynamo, rtol=1e-3, atol=1e-4)


@BOTH_IF_ASKED
@pytest.mark.parametrize("name", REFUSED)
def test_a_layer_without_a_graph_is_named(name, dynamo):
    with pytest.raises(Exception, match=f"{REFUSED[name]} cannot be exported to ONNX"):
        exported(*model_and_samples(name), dynamo)
