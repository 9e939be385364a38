"""`compat.mx_driving`, against dense convolution and hand-worked tables."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from compat import mx_driving
from compat.mx_driving.modules.sparse_modules import ToDense
from compat.mx_driving.ops import sparse_functional as calls


def cloud(channels=3, shape=(6, 7, 5), rows=50):
    extent = torch.Size([2, *shape])
    sites = torch.stack(torch.unravel_index(torch.randperm(extent.numel())[:rows], extent), 1).int()
    return mx_driving.SparseConvTensor(torch.randn(rows, channels), sites, list(shape), 2)


def at_sites(dense, x):
    return dense.movedim(1, -1)[x.indices.long().unbind(1)]


def test_layers_are_dense_convolutions_at_their_sites(backend):
    subm = mx_driving.SubMConv3d(3, 4, (3, 1, 5), dilation=(2, 1, 1), indice_key="fine")
    down = mx_driving.SparseConv3d(4, 5, 3, 2, 1, indice_key="down")
    up = mx_driving.SparseInverseConv3d(5, 2, 3, indice_key="down")
    point = mx_driving.SubMConv3d(2, 3, 1, bias=False, indice_key="fine")
    assert [list(p.shape) for p in subm.state_dict().values()] == [[3, 1, 5, 3, 4], [4]]
    x = cloud()
    a = subm(x)
    b = down(a)
    c = up(b)
    weights = [layer.weight.permute(4, 3, 0, 1, 2) for layer in (subm, down, up)]
    dense = F.conv3d(x.dense(), weights[0], subm.bias, padding=(2, 0, 2), dilation=(2, 1, 1))
    assert_close(a.features, at_sites(dense, x))
    assert_close(b.features, at_sites(F.conv3d(a.dense(), weights[1], down.bias, 2, 1), b))
    dense = F.conv_transpose3d(b.dense(), weights[2].transpose(0, 1), up.bias, 2, 1, (1, 0, 0))
    assert_close(c.features, at_sites(dense, x))
    assert (c.spatial_shape, torch.equal(c.indices, x.indices)) == ([6, 7, 5], True)
    assert_close(point(c).features, c.features @ point.weight[0, 0, 0])


def test_the_functional_tables(backend):
    sites = torch.tensor([[0, 0, 0, 2], [0, 0, 0, 0]], dtype=torch.int32)
    features, weight = torch.tensor([[1.0], [10]]), torch.tensor([1.0, 2, 3]).view(1, 1, 3, 1, 1)
    window = [1, 1, 3], [1, 1, 1], [0, 0, 1], [1, 1, 1], 1, torch.ones(1)
    out, out_sites, starts, order, cells = calls.indice_conv(
        features, sites, weight, [1, 1, 3], 1, 1, *window
    )
    assert (out.flatten().tolist(), out_sites[:, 3].tolist()) == ([20, 13, 2], [0, 1, 2])
    assert (starts.tolist(), order.tolist()) == ([2, 3, 5, 6], [0, 5, 4, 2, 3, 1])
    assert cells[:, 3].tolist() == [-1, 2, 1, 1, 0, -1]
    for given in (order, order.clone()):
        tables = {"unique_indices_offset": starts, "sorted_idx_to_former_indices": given}
        data = SimpleNamespace(origin_indices=sites, outidx_pair=cells, **tables)
        back = calls.SparseInverseConvFunction.apply(out, weight, 1, 1, [1, 1, 3], data)
        assert back.flatten().tolist() == [2 * 2 + 3 * 13, 13 + 2 * 20]
    table = None
    for _ in range(2):
        same, _, table = calls.indice_subm_conv(
            out, out_sites, weight, table, [1, 1, 3], 1, 1, *window
        )
        assert (same.flatten().tolist(), table.tolist()) == (
            [79, 52, 17],
            [-1, 0, 1, 0, 1, 2, 1, 2, -1],
        )


def test_fusing_keeps_the_bias_and_the_epsilon(backend):
    norm = torch.nn.BatchNorm1d(4, eps=0.5)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        torch.nn.init.uniform_(tensor, 0.5, 2)
    layers = mx_driving.SubMConv3d(3, 4, 3), norm, torch.nn.ReLU()
    model, x = mx_driving.SparseSequential(*layers, dense=ToDense()).eval(), cloud()
    expected, fused = model(copy.copy(x)), model.fused()
    assert (len(fused), model.sparity_dict) == (3, dict.fromkeys(["0", "dense"], 50 / 420))
    assert_close(fused(copy.copy(x)), expected)
    assert_close(model(x), expected)


@pytest.mark.parametrize(("mode", "fan"), [("mmcv", 3 * 3 * 8 * 16), ("spconv", 27 * 8)])
def test_first_weights(mode, fan):
    weight = mx_driving.SparseConv3d(8, 16, 3, mode=mode).weight
    assert weight.abs().max().item() == pytest.approx(fan**-0.5, rel=0.01)


def test_attention_at_a_pixels_centre_is_that_pixel(backend):
    from compat.mx_driving.fused import npu_multi_scale_deformable_attn_function as old

    value, location = torch.randn(1, 6, 1, 3), torch.tensor([0.5, 0.75]).view(1, 1, 1, 1, 1, 2)
    args = value, torch.tensor([[2, 3]]), torch.tensor([0]), location, torch.ones(1, 1, 1, 1, 1)
    for call in (mx_driving.multi_scale_deformable_attn, old):
        assert_close(call(*args)[0, 0], value[0, 4, 0])


def test_bad_input_is_named():
    from compat.mx_driving.spconv import SparseConv3d, SparseInverseConv3d

    with pytest.raises(RuntimeError, match="groups"):
        SparseConv3d(2, 2, 3, groups=2)
    with pytest.raises(RuntimeError, match="both stride"):
        SparseConv3d(2, 2, 3, stride=2, dilation=2)
    with pytest.raises(ValueError, match="indice_key 'gone'"):
        SparseInverseConv3d(3, 2, 3, indice_key="gone")(cloud())
