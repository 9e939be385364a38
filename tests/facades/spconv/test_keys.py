"""Sharing a geometry through `indice_key`."""

import contextlib
import copy

import pytest
import torch

import compat.spconv.pytorch as spconv

both_modes = pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])


def subm(kernel=3, **options):
    return spconv.SubMConv3d(3, 3, kernel, indice_key="key", **options)


def down():
    return spconv.SparseConv3d(3, 3, 3, 2, 1, indice_key="key")


def up(kernel=3, key="key"):
    return spconv.SparseInverseConv3d(3, 3, kernel, key)


def without_keys(x):
    return spconv.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)


def test_a_layer_stores_its_key_in_a_copy_of_the_dict(cloud):
    x = cloud()
    y = down()(x)
    stored = y.find_indice_pair("key")
    assert (x.indice_dict, y.find_indice_pair("other")) == ({}, None)
    assert stored.indices is x.indices
    assert stored.out_indices is y.indices
    assert (stored.spatial_shape, stored.out_spatial_shape) == ([7, 9, 8], [4, 5, 4])
    assert (stored.ksize, stored.stride, stored.is_subm) == ([3] * 3, [2] * 3, False)


def test_reuse_reads_no_indices(backend, cloud, monkeypatch):
    x = subm()(cloud())
    monkeypatch.setattr(torch, "equal", lambda *_: pytest.fail("the sites were compared"))
    y = subm()(x)
    assert y.indice_dict["key"] is x.indice_dict["key"]
    assert y.indices is x.indices


@both_modes
def test_equal_sites_share_the_geometry(backend, cloud, mode):
    with mode():
        x = subm()(cloud())
        x.indices = x.indices.long()
        assert subm()(x).indice_dict["key"] is x.indice_dict["key"]


@both_modes
@pytest.mark.parametrize("edit", ["replace", "in_place", "in_place_then_copy"])
def test_changed_sites_get_a_fresh_geometry(backend, cloud, mode, edit):
    with mode(), torch.no_grad():
        x, layer, moved = subm()(cloud(300)), subm(), cloud(300).indices
        if edit == "replace":
            x.indices = moved
        else:
            x.indices.copy_(moved)
        if edit == "in_place_then_copy":
            x = copy.deepcopy(x)
        assert torch.equal(layer(x).features, layer(without_keys(x)).features)


def test_reuse_checks_a_changed_batch_size(backend, cloud):
    x = subm()(cloud())
    x.batch_size = 1
    with pytest.raises(ValueError, match="outside batch_size 1"):
        subm()(x)


@both_modes
def test_inverse_returns_to_the_sites_as_they_were(backend, cloud, mode):
    with mode():
        x, layer = cloud(), up()
        sites, middle = x.indices.clone(), down()(x)
        expected = layer(middle).features
        x.indices.zero_()
        output = layer(middle)
        assert torch.equal(output.indices, sites)
        assert torch.equal(output.features, expected)


@both_modes
def test_inverse_refuses_other_sites(backend, cloud, mode):
    with mode():
        middle = down()(cloud())
        middle.indices.copy_(middle.indices.flip(0))
        with pytest.raises(ValueError, match=r"'key' gave, .* indices differ"):
            up()(middle)


def reshaped(x):
    x.spatial_shape = [20, 20, 20]
    return x


def shortened(x):
    x = x.replace_feature(x.features[:5])
    x.indices = x.indices[:5]
    return x


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ((subm(), subm(5)), r"kernel_size \[3, 3, 3\], but here it is \[5, 5, 5\]"),
        ((subm(), subm(dilation=2)), r"dilation \[1, 1, 1\]"),
        ((subm(), reshaped, subm()), r"spatial_shape \[7, 9, 8\]"),
        ((subm(), shortened, subm()), "row count 60, but here it is 5"),
        ((subm(), down()), "already taken"),
        ((down(), down()), "already taken"),
        ((down(), spconv.SparseMaxPool3d(2, indice_key="key")), "already taken"),
        ((down(), subm()), "belongs to a strided layer"),
        ((subm(), up()), "belongs to a submanifold layer"),
        ((down(), up(key="typo")), r"indice_key 'typo', but its input has the keys \['key'\]"),
        ((down(), up(2)), r"kernel_size \[3, 3, 3\]"),
        ((down(), reshaped, up()), r"output spatial_shape \[4, 5, 4\]"),
        ((down(), shortened, up()), "output row count"),
    ],
)
def test_misuse(backend, cloud, steps, message):
    x = cloud()
    for step in steps[:-1]:
        x = step(x)
    with pytest.raises(ValueError, match=message) as caught:
        steps[-1](x)
    assert "'key'" in str(caught.value)


@pytest.mark.parametrize(
    "add", [spconv.functional.sparse_add, spconv.functional.sparse_add_hash_based]
)
def test_a_sum_keeps_keys_only_with_their_rows(backend, cloud, add):
    x = cloud()
    middle = down()(x)
    part = middle.select_by_index(torch.tensor([3, 1]))
    assert torch.equal(up()(add(part, middle)).indices, x.indices)
    unsorted = subm()(x)
    assert add(unsorted, unsorted).indice_dict == {}
    assert list(unsorted.indice_dict) == ["key"]
