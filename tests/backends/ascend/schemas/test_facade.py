"""`compat.torch_npu` has the real functions' parameters, and the results of their Meta kernels."""

import inspect

import pytest
import torch
import torch_npu
from torch.utils._pytree import tree_map_only

import compat.torch_npu as ours

X, ROW = torch.randn(2, 4, 32, 32).half(), torch.randn(32).half()
ENDS = {"actual_seq_qlen": [1, 4], "actual_seq_kvlen": [2, 4]}
CALLS = [
    ("npu_add_layer_norm", (X, X, ROW, ROW, 1e-5, True), {}),
    ("npu_add_rms_norm", (X, X, ROW), {}),
    ("npu_fusion_attention", (X, X, X, 4, "BNSD"), {}),
    ("npu_fusion_attention", (X, X, X, 32, "BSND"), {}),
    ("npu_fusion_attention", (X[0], X[0], X[0], 2, "BSH"), {}),
    ("npu_fusion_attention", (X[0], X[0], X[0], 2, "SBH"), {}),
    ("npu_fusion_attention", (X[0], X[0], X[0], 32, "TND"), ENDS),
    ("npu_geglu", (X,), {}),
    ("npu_gemma_rms_norm", (X, ROW), {}),
    ("npu_rms_norm", (X, X[0, 0].float()), {}),
    ("npu_rotary_mul", (X, X, X), {}),
    ("npu_swiglu", (X, 1), {}),
]


@pytest.mark.parametrize("name", sorted(set(ours.__all__) - {"optim"}))
def test_a_function_has_the_real_schemas_parameters(name):
    theirs = [
        (each.name, each.kwarg_only, each.default_value if each.has_default_value() else ...)
        for each in getattr(torch_npu, name).default._schema.arguments
    ]
    assert theirs == [
        (
            each.name,
            each.kind == each.KEYWORD_ONLY,
            ... if each.default is each.empty else each.default,
        )
        for each in inspect.signature(getattr(ours, name)).parameters.values()
    ]


@pytest.mark.parametrize("name", ours.optim.__all__)
def test_an_optimizer_has_the_real_ones_parameters(name):
    """The vendor's SGD has no default rate."""
    mine, theirs = (
        [
            (each.name, None if (name, each.name) == ("NpuFusedSGD", "lr") else each.default)
            for method in ("__init__", "zero_grad", "clip_grad_norm_fused_")
            for each in inspect.signature(getattr(getattr(home, name), method)).parameters.values()
        ]
        for home in (ours.optim, torch_npu.optim)
    )
    assert mine == theirs


def forms(results):
    results = results if isinstance(results, tuple) else (results,)
    return [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else type(x) for x in results]


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_the_results_have_the_real_shapes_and_dtypes(name, args, options):
    on_meta = tree_map_only(torch.Tensor, lambda x: x.to("meta"), args)
    real = getattr(torch_npu, name)(*on_meta, **options)
    assert forms(getattr(ours, name)(*args, **options)) == forms(real)
