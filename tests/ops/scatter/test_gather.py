"""`gather_coo` and `gather_csr`, against `torch.gather`."""

import torch

from compat import torch_scatter as ts

from .loops import assert_same_with_gradients, segment_layouts, with_ties


def test_each_row_gets_its_segments_slice_and_the_others_keep_theirs():
    for shape, dim, indptr, segments in segment_layouts(30):
        src, start = with_ties(*shape[:dim], 4, *shape[dim + 1 :]), with_ties(*shape)
        taken, out = src.gather(dim, segments.clamp(min=0)), start.clone()
        assert ts.gather_csr(src, indptr, out) is out
        assert_same_with_gradients(out, torch.where(segments >= 0, taken, start), src, start)
        expected = torch.where(segments >= 0, taken, 0).narrow(dim, 0, int(indptr.max()))
        assert torch.equal(ts.gather_csr(src, indptr), expected)


def test_each_entry_of_an_index_gets_its_groups_slice():
    for shape, dim, indptr, _ in segment_layouts(30):
        src, index = with_ties(*shape), indptr.clamp(max=shape[dim] - 1)
        full = index.view(*index.shape, *[1] * (len(shape) - dim - 1))
        expected = src.gather(dim, full.expand(*shape[:dim], 5, *shape[dim + 1 :]))
        out = torch.empty_like(expected)
        assert ts.gather_coo(src, index, out) is out
        assert torch.equal(out, expected)
        assert_same_with_gradients(ts.gather_coo(src, index), expected, src)


def test_a_gradient_in_16_bits_adds_past_their_precision():
    src = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    ts.gather_csr(src, torch.tensor([0, 1024])).sum().backward()
    assert src.grad.item() == 1024


def test_nothing_is_gathered_from_an_empty_source():
    src, nothing = torch.zeros(0, 3, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    for result in (ts.gather_coo(src, nothing), ts.gather_csr(src, nothing)):
        assert result.shape == torch.autograd.grad(result.sum(), src)[0].shape == (0, 3)
