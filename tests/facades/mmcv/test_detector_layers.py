import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from compat.mmcv.ops import deprecated_wrappers
from compat.mmcv.ops.carafe import CARAFE, CARAFEPack, carafe
from compat.mmcv.ops.cc_attention import CrissCrossAttention
from compat.mmcv.ops.corner_pool import CornerPool
from compat.mmcv.ops.info import get_compiler_version, get_compiling_cuda_version
from compat.mmcv.ops.masked_conv import masked_conv2d
from compat.mmcv.ops.merge_cells import ConcatCell, GlobalPoolingCell, SumCell


def test_carafe_pack_with_equal_scores_is_a_box_filter(backend):
    layer, x = CARAFEPack(4, 2, 3, 2, compressed_channels=2), torch.randn(1, 4, 3, 3)
    torch.nn.init.zeros_(layer.content_encoder.weight)
    expected = functional.interpolate(functional.avg_pool2d(x, 3, 1, 1), scale_factor=2)
    assert_close(layer(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).shape == expected.shape


def test_carafe_pack_shuffles_its_scores_and_takes_an_empty_batch(backend):
    layer, scores = CARAFEPack(4, 2, 3, 2, compressed_channels=2), torch.randn(2, 72, 2, 3)
    expected = functional.pixel_shuffle(scores, 2).view(2, 2, 9, 4, 6).softmax(2).flatten(1, 2)
    assert_close(layer.kernel_normalizer(scores), expected)
    layer(torch.zeros(0, 4, 2, 3)).sum().backward()
    assert not layer.content_encoder.weight.grad.any()


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("top", [[3, 4], [3, 2]]),
        ("bottom", [[1, 4], [3, 4]]),
        ("left", [[4, 4], [3, 2]]),
        ("right", [[1, 4], [3, 3]]),
    ],
)
def test_corner_pool(mode, expected):
    assert CornerPool(mode)(torch.tensor([[[[1.0, 4], [3, 2]]]]))[0, 0].tolist() == expected


def test_criss_cross_attention_is_full_attention_under_a_mask():
    layer, x = CrissCrossAttention(8), torch.randn(2, 8, 3, 4)
    layer.load_state_dict({**layer.state_dict(), "gamma.scale": torch.tensor(0.5)})
    q, k, v = (f(x).flatten(2).mT for f in (layer.query_conv, layer.key_conv, layer.value_conv))
    row, column = torch.arange(12) // 4, torch.arange(12) % 4
    cross = (row[:, None] == row) | (column[:, None] == column)
    attended = functional.scaled_dot_product_attention(q, k, v, cross, scale=1)
    assert_close(layer(x), x + 0.5 * attended.mT.reshape(x.shape))
    assert layer.bfloat16()(x.bfloat16()).dtype == torch.bfloat16


def test_merge_cells_resize_and_join():
    large, small = torch.arange(9.0).view(1, 1, 3, 3), torch.zeros(1, 1, 1, 1)
    assert_close(SumCell(1, 1, with_out_conv=False)(large, small + 1), large + 1)
    assert_close(GlobalPoolingCell(with_out_conv=False)(large, small), large / 2)
    joined = ConcatCell(1, 1, with_out_conv=False)(large, small, out_size=(2, 2))
    assert joined.flatten().tolist() == [4, 5, 7, 8, 0, 0, 0, 0]


def test_merge_cells_build_mmcvs_convolutions():
    pytest.importorskip("mmcv.cnn")
    cell = ConcatCell(2, 2, with_input2_conv=True)
    assert list(cell.state_dict())[::2] == ["out_conv.conv.weight", "input2_conv.conv.weight"]
    assert cell(torch.ones(1, 2, 2, 2), torch.ones(1, 2, 4, 4)).shape == (1, 2, 4, 4)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Conv2d", (2, 3, 3)),
        ("ConvTranspose2d", (2, 3, 3)),
        ("Linear", (4, 3)),
        ("MaxPool2d", (2,)),
    ],
)
def test_deprecated_layers_warn_and_take_empty_batches(name, args):
    with pytest.warns(DeprecationWarning, match=name):
        layer = getattr(deprecated_wrappers, name)(*args)
    x = torch.zeros(0, 2, 4, 4)
    assert layer(x).shape == getattr(torch.nn, name)(*args)(x).shape


def test_versions_describe_torchs_build():
    assert get_compiler_version() in torch.__config__.show()
    assert get_compiling_cuda_version() in (torch.version.cuda, torch.version.hip, "not available")


X = torch.zeros(1, 2, 3, 3)
BAD = {
    "masks": lambda: carafe(X, X, 3, 1, 2),
    "kernel_size": lambda: CARAFE(2, 1, 2),
    "group_size": lambda: carafe(X, X, 1, 3, 1),
    "mask": lambda: masked_conv2d(X, X[:, 0], X, None),
    "bias": lambda: masked_conv2d(X, X[:, 0], X, torch.zeros(2), 1),
    "mode": lambda: CornerPool("up"),
    "x2": lambda: SumCell(2, 2, with_out_conv=False)(X, X[:, :1]),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named(name):
    with pytest.raises(ValueError, match=name):
        BAD[name]()
