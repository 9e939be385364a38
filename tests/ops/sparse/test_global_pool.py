"""Global pooling, against torch's reductions of each sample."""

import torch
from hypothesis import given
from hypothesis import strategies as st

import compat.spconv.pytorch as spconv

from .dense import draw_case, every_ndim, quick


@every_ndim
@quick
@given(data=st.data())
def test_global_pools(cloud, ndim, data):
    x, _ = draw_case(data, cloud, ndim)
    x.batch_size = 3
    samples = [x.features[x.indices[:, 0] == sample] for sample in range(3)]
    for pool, reduce in (
        (spconv.SparseGlobalAvgPool(), torch.mean),
        (spconv.SparseGlobalMaxPool(), torch.amax),
    ):
        expected = torch.stack([reduce(rows, 0) if len(rows) else rows.sum(0) for rows in samples])
        output, grad = pool(x), torch.randn_like(expected)
        torch.testing.assert_close(output, expected)
        torch.testing.assert_close(
            torch.autograd.grad(output, x.features, grad),
            torch.autograd.grad(expected, x.features, grad, retain_graph=True),
        )
