"""Describes the calls of whichever torch_npu is importable. As a script, it prints that as JSON."""

import json
from functools import partial

import torch
import torch_npu

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
DTYPE_NUMBERS = ("float4_e2m1fn_x2", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")


def _meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def _samples():
    """Calls as (name, arguments, keywords), with and without the defaults that are traps."""
    x, table, matrix = _meta(2, 5, 3, 16), _meta(1, 5, 1, 16), _meta(70, 130)
    one, codes = _meta(1, dtype=torch.float32), partial(_meta, dtype=torch.uint8)
    operands = _meta(70, 130, dtype=E4M3), _meta(40, 130, dtype=E5M2).T
    mx = {
        "pertoken_scale": codes(70, 3, 2),
        "pertoken_scale_dtype": torch_npu.float8_e8m0fnu,
        "scale_dtype": torch_npu.float8_e8m0fnu,
        "group_sizes": [1, 1, 32],
        "output_dtype": torch.bfloat16,
    }
    plain = {"pertoken_scale": one, "output_dtype": torch.float32}
    keys, values, rows = _meta(2, 7, 1, 16), _meta(2, 7, 1, 8), _meta(9, 3, 16)
    ends = {"actual_seq_qlen": [4, 9], "actual_seq_kvlen": [2, 9]}
    sums = _meta(2, 3, 5, 8, dtype=torch.float32)
    saved = {"softmax_max": sums, "softmax_sum": sums, "attention_in": x}
    places = _meta(70, 2, dtype=torch.int32)
    groups = {"group_list": _meta(3, dtype=torch.int64), "split_item": 3}
    by_rows, by_summed_axis = groups | {"group_type": 0}, groups | {"group_type": 2}
    return [
        ("npu_grouped_matmul", ([matrix], [_meta(40, 130).T] * 3), by_rows),
        ("npu_grouped_matmul", ([matrix], [_meta(3, 130, 40)]), by_rows),
        ("npu_grouped_matmul", ([matrix.T], [_meta(70, 40)]), by_summed_axis),
        *[("npu_moe_token_permute", (matrix, places, rows), {}) for rows in (0, 9, 200)],
        ("npu_moe_token_unpermute", (matrix, places.flatten(), places.float()), {}),
        ("npu_moe_token_unpermute", (matrix, places.flatten()), {}),
        ("npu_fusion_attention", (x, keys, values, 3, "BSND"), {}),
        ("npu_fusion_attention", (x, x, x, 5, "BNSD"), {}),
        ("npu_fusion_attention", (rows, rows, rows, 3, "TND"), ends),
        ("npu_fusion_attention_grad", (x, keys, keys, x, 3, "BSND"), saved),
        ("npu_rotary_mul", (x, table, table), {}),
        ("npu_rotary_mul", (x, table.float(), table.float()), {"rotary_mode": "interleave"}),
        ("npu_rms_norm", (x, _meta(16, dtype=torch.float32)), {"epsilon": 1e-5}),
        ("npu_rms_norm", (x, _meta(3, 16)), {}),
        ("npu_gelu", (x,), {"approximate": "tanh"}),
        ("npu_geglu", (x, -1, 1, True), {}),
        ("npu_fast_gelu", (x,), {}),
        ("npu_swiglu", (x,), {}),
        ("npu_swiglu", (x,), {"dim": 0}),
        ("npu_quantize", (matrix, one, None, E5M2), {}),
        ("npu_dynamic_quant", (matrix,), {}),
        ("npu_dynamic_quant", (matrix,), {"dst_type": E4M3, "quant_mode": "pertensor"}),
        ("npu_dynamic_quant", (x,), {"dst_type": E4M3, "quant_mode": "perchannel"}),
        ("npu_dynamic_mx_quant", (matrix,), {}),
        ("npu_dynamic_mx_quant", (matrix,), {"dst_type": E4M3, "scale_alg": 1}),
        ("npu_dynamic_mx_quant", (x,), {"dst_type": torch_npu.float8_e5m2, "axis": 1}),
        ("npu_dynamic_mx_quant_with_dual_axis", (matrix,), {"dst_type": E5M2}),
        ("npu_quant_matmul", (*operands, one), {}),
        ("npu_quant_matmul", (*operands, one), plain),
        ("npu_quant_matmul", (*operands, codes(40, 3, 2).transpose(0, 1)), mx),
    ]


def describe():
    without_meta = "npu_roi_align", "npu_roi_alignbk"
    calls = {
        name: {"schema": str(getattr(torch.ops.npu, name).default._schema)} for name in without_meta
    }
    for name, args, kwargs in _samples():
        op = getattr(torch.ops.npu, name).default
        facts = {"schema": str(op._schema), "results": []}
        results = getattr(torch_npu, name)(*args, **kwargs)
        results = results if isinstance(results, tuple | list) else [results]
        calls.setdefault(name, facts)["results"].append(
            [[str(each.dtype), *each.shape] for each in results if torch.is_tensor(each)]
        )
    return {
        "calls": calls,
        "dtypes": {name: int(getattr(torch_npu, name)) for name in DTYPE_NUMBERS},
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
