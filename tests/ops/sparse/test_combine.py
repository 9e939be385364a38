"""The sum of tensors with different sites, against the dense sum."""

import torch
from hypothesis import given
from hypothesis import strategies as st

import compat.spconv.pytorch as spconv

from .dense import check, densify, draw_case, every_ndim, occupancy, quick


@every_ndim
@quick
@given(data=st.data())
def test_union_add(cloud, ndim, data):
    x, _ = draw_case(data, cloud, ndim)
    y = cloud(5, x.spatial_shape, x.features.shape[1], dtype=torch.float64)
    sites = (occupancy(x) + occupancy(y))[:, 0].nonzero()
    layer = spconv.tables.AddTableMisaligned()
    check(layer([x, y, x]), 2 * densify(x) + densify(y), sites, layer, x)
