"""Attention's launches, which its ops would hide on meta tensors, against the real schemas."""

import pytest
import torch

from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import ENGINES, Results
from compat.backends.ascend._libraries import torch_npu
from compat.backends.ascend.attention import dot_product

# Later releases have more, which older ones would refuse.
NEWER_KEYWORDS = {
    "npu_fusion_attention": {"softmax_layout", "sink", "dropout_mask", "seed", "offset"},
    "npu_fusion_attention_grad": {"softmax_layout", "sink"},
}


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


PLAIN = Call(
    meta(1, 9, 4, 16), meta(1, 12, 2, 16), meta(1, 12, 2, 8), 0.3, -1, -1, True, *[None] * 5, 0
)
PACKED = PLAIN._replace(cu_seqlens_q=torch.tensor([0, 2, 9]), cu_seqlens_k=torch.tensor([0, 4, 12]))
CALLS = {
    "plain": PLAIN,
    "causal": PLAIN._replace(right=0, dropout=0.1),
    "deep values": PLAIN._replace(v=meta(1, 12, 2, 24), left=2, right=1),
    "tables": PLAIN._replace(bias=meta(1, 4, 9, 12), mask=meta(1, 1, 1, 12, dtype=torch.bool)),
    "packed": PACKED._replace(right=0),
    "packed window": PACKED._replace(left=3, right=1, dropout=0.1),
}


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older Meta kernels know fewer layouts")
@pytest.mark.parametrize("name", CALLS)
def test_keywords_shapes_and_dtypes(name, monkeypatch):
    launched = []
    for op, newer in NEWER_KEYWORDS.items():

        def launch(*args, op=op, newer=newer, **options):
            assert not newer & options.keys()
            launched.append(op)
            return getattr(torch.ops.npu, op)(*args, **options)

        monkeypatch.setattr(torch_npu[""], op, launch)
    call = CALLS[name]
    make_engine = ENGINES[dot_product._SHARING_LSE]
    out, lse, state = make_engine(call, torch.float16).forward(None, True)
    assert (out.shape, out.dtype) == ((1, 9, 4, call.v.shape[3]), torch.float16)
    assert (lse.shape, lse.dtype) == ((1, 4, 9), torch.float32)
    grads = make_engine(call, torch.float16).backward(
        Results(out, lse, out, lse), state, None, None
    )
    assert [grad.shape for grad in grads] == [x.shape for x in call[:3]]
    assert launched == list(NEWER_KEYWORDS)
