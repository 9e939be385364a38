"""mmcv's deformable layers: their first weights, autocast and old checkpoints."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from compat.mmcv.ops.deform_conv import DeformConv2d, DeformConv2dPack
from compat.mmcv.ops.modulated_deform_conv import ModulatedDeformConv2dPack

PACKS = [DeformConv2dPack, ModulatedDeformConv2dPack]


@pytest.mark.parametrize(("pack", "share"), [(PACKS[0], 1), (PACKS[1], 0.5)])
@pytest.mark.parametrize("shape", [(3, 4, 6, 5), (1, 4, 1, 2), (0, 4, 3, 3)])
def test_packs_start_as_dense_convolution(pack, share, shape, backend):
    layer = pack(4, 6, 3, stride=2, padding=1, groups=2)
    x = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    assert_close(layer(x), share * torch.conv2d(x, layer.weight, None, 2, 1, 1, 2))


@pytest.mark.parametrize("pack", PACKS)
def test_packs_train_under_autocast(pack, backend):
    layer, x = pack(2, 3, 3, padding=1), torch.randn(1, 2, 4, 300)
    with torch.autocast("cpu"):
        result = layer(x)
    assert_close(result, layer(x).bfloat16())
    result.sum().backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())


@pytest.mark.parametrize("pack", PACKS)
def test_old_checkpoints_and_keywords(pack):
    with pytest.warns(DeprecationWarning, match="deform_groups"):
        model = nn.ModuleDict({"conv": pack(2, 2, 1, deformable_groups=2)})
    state = {k.replace("conv.conv_", "conv_"): v + 1 for k, v in model.state_dict().items()}
    # Like mmengine's loader, and unlike torch's, this shows the layer its siblings' keys.
    missing = []
    model.conv._load_from_state_dict(state, "conv.", {}, True, missing, [], [])
    model.load_state_dict(state)
    assert not missing
    assert model.conv.conv_offset.bias.eq(1).all()


def test_the_plain_layer_refuses_a_bias():
    with pytest.raises(ValueError, match="bias must be False"):
        DeformConv2d(2, 2, 3, bias=True)
