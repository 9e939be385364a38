"""Calls ops under CUDA's autocast, on whatever "cuda" means, and lists their results' dtypes."""

import warnings

import torch
from torch.nn import functional

# In each line `v` is a vector, `m` a matrix, `s` a batch of sequences, `i` of images and `c` of
# volumes. `w` is a float32 matrix and `n` a vector of indices.
CALLS = """
    m.acos(); m.asin(); m.cosh(); m.erfinv(); m.exp(); m.expm1(); m.log(); m.log10(); m.log2()
    m.log1p(); m.reciprocal(); m.rsqrt(); m.sinh(); m.tan(); m ** 2; m ** m; 2 ** m; 1 / m
    F.softplus(m); F.layer_norm(m, [4]); torch.native_layer_norm(m, [4], None, None, 1e-5)
    F.rms_norm(m, [4]); F.group_norm(s, 2); torch.frobenius_norm(m, [0]); torch.nuclear_norm(w)
    F.cosine_similarity(m, m); F.poisson_nll_loss(m, m); F.cosine_embedding_loss(m, m, v)
    F.nll_loss(m, n); F.hinge_embedding_loss(m, m); F.kl_div(m, m); F.l1_loss(m, m)
    F.smooth_l1_loss(m, m); F.huber_loss(m, m); F.mse_loss(m, m); F.margin_ranking_loss(v, v, v)
    F.multilabel_margin_loss(v, n); F.soft_margin_loss(m, m); F.triplet_margin_loss(m, m, m)
    F.multi_margin_loss(m, n); F.binary_cross_entropy_with_logits(m, m); m.dist(m); F.pdist(m)
    torch.cdist(m, m); m.renorm(2, 0, 1); m.logsumexp(0); F.binary_cross_entropy(m, m)
    F.interpolate(s, 8); F.interpolate(i, 8); F.interpolate(c, 8)
    F.interpolate(s, 8, mode="linear")
    F.interpolate(i, 8, mode="bilinear"); F.interpolate(i, 8, mode="bicubic")
    F.interpolate(c, 8, mode="trilinear"); F.interpolate(i, 8, mode="nearest-exact")
    F.interpolate(i, 8, mode="bilinear", antialias=True)
    m.prod(); m.prod(0); m.softmax(0); m.log_softmax(0); m.cumprod(0); m.cumsum(0); m.sum()
    m.sum(0); m.sum(0, True); n.sum(); n.prod(); m.double().sum(); m.sum(dtype=m.dtype)
    m.softmax(0, m.dtype); m.prod(dtype=m.dtype); torch.linalg.vector_norm(m)
    torch.linalg.matrix_norm(m); m.norm(); m.norm(1, 0); torch.ops.aten.norm.Scalar(m)
    torch.ops.aten.norm.ScalarOpt_dim(m, 2, [0]); F.normalize(m); F.cross_entropy(m, n)
    m.addcdiv(m, m); m.addcmul(m, w); m.atan2(m); m.atan2(w); F.bilinear(m, m, s)
    F.bilinear(m, w, s); m.narrow(1, 0, 3).cross(w.narrow(1, 0, 3), 1)
    v.dot(v); v.dot(w.diag()); v.vdot(w.diag())
    m.index_put([n], w)
    m.index_put([n], m); torch.tensordot(m, m); torch.tensordot(m, w)
    m.scatter_add(0, n.view(1, 4), w); m.scatter_add(0, n.view(1, 4), m)
    w @ w; w.mm(w); w.mv(v); w.addmm(w, w); v.addmv(w, v); w.addr(v, v); F.linear(w, w, v)
    F.prelu(w, v); torch.einsum("ij,jk", w, m); torch.einsum("ij->i", w); torch.chain_matmul(w, w)
    torch.linalg.multi_dot([w, m, w]); torch.linalg.vecdot(w, w); s.float().bmm(s)
    w.addbmm(s, s); s.float().baddbmm(s, s); F.conv1d(s.float(), s); F.conv2d(i.float(), i)
    F.conv3d(c.float(), c); F.conv2d(i.float(), i, padding="same"); F.conv_transpose2d(i.float(), i)
    torch.convolution(s.float(), s, None, [1], [0], [1], False, [0], 1)
    torch.rnn_tanh_cell(w, w, w, w); torch.rnn_relu_cell(w, w, w, w); w.double() @ w.double()
    F.scaled_dot_product_attention(i.float(), i, i)
    torch.cat([m, m]); torch.cat([m, w]); torch.cat([m.half(), m.bfloat16()]); torch.stack([m, w])
    m.index_copy(0, n, m); m.trace(); F.avg_pool3d(c, 2); F.max_pool3d(c, 2)
    F.adaptive_avg_pool3d(c, 2); F.adaptive_max_pool3d(c, 2); F.fractional_max_pool2d(i, 2, 2)
    F.max_unpool2d(*F.max_pool2d(i, 2, return_indices=True), 2); F.pad(s, [1, 1], "reflect")
    F.pad(i, [1] * 4, "reflect"); F.pad(i, [1] * 4, "replicate"); F.pad(c, [1] * 6, "replicate")
    torch.view_as_complex(m.half().view(8, 2)); torch.linalg.inv_ex(w)[0]
    m.mean(); m.var(); m.sqrt(); m.sigmoid(); m + w; m * 2; F.gelu(m); F.avg_pool2d(i, 2)
    F.batch_norm(i, None, None, w.diag(), w.diag(), True); F.instance_norm(i)
    F.pairwise_distance(m, m)
"""


def result_dtypes():
    dtypes = {}
    for dtype in (torch.float16, torch.bfloat16):
        names = {
            name: torch.full([4] * axes, 0.5, dtype=dtype, device="cuda")
            for axes, name in enumerate("vmsic", 1)
        }
        names.update(w=torch.eye(4, device="cuda"), n=torch.arange(4, device="cuda"))
        for line in CALLS.strip().splitlines():
            for call in line.strip().split("; "):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    dtypes[f"{call} in {dtype}"] = _result_dtype(call, names, dtype)
    return dtypes


def _result_dtype(call, names, dtype):
    with torch.autocast("cuda", dtype):
        try:
            result = eval(call, {"torch": torch, "F": functional, **names})
        except (AssertionError, RuntimeError) as error:
            return "unsafe" if "unsafe to autocast" in str(error) else f"raises {error}"
    return str((result[0] if isinstance(result, tuple) else result).dtype)
