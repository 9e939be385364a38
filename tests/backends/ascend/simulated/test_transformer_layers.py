"""Transformer Engine's layers on the simulated NPU: their results, and how often the host waits."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close
from torch_npu import simulator

import compat.transformer_engine.pytorch as te

pytestmark = [
    pytest.mark.filterwarnings("ignore::compat.FallbackWarning"),
    pytest.mark.usefixtures("unchecked"),
]


def totals(device, *values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def padded(device):
    return {"attention_mask": torch.tensor([[0, 0, 1], [1, 0, 0]], device=device).bool()}


def packed(device):
    return {"cu_seqlens_q": totals(device, 0, 1, 4), "cu_seqlens_q_padded": totals(device, 0, 2, 5)}


CASES = {"padded": ("bshd", (2, 3, 32), padded), "packed": ("thd", (6, 32), packed)}


def layers(form, count):
    options = {"self_attn_mask_type": "padding_causal", "attn_input_format": form, "device": "cpu"}
    built = [te.TransformerLayer(32, 8, 2, layer_number=n + 1, **options) for n in range(count)]
    return torch.nn.ModuleList(built).eval()


def run(model, x, **call):
    angles = torch.linspace(0, 3, 64, device=x.device).view(8, 1, 1, 8)
    for layer in model:
        x = layer(x, rotary_pos_emb=angles, **call)
    return x


def waits_of(function, *args, **call):
    with simulator.watch() as seen:
        function(*args, **call)
    return seen.waits


@pytest.mark.parametrize(("form", "shape", "lengths"), CASES.values(), ids=CASES)
def test_results_are_the_cpus_and_only_the_first_layer_waits(form, shape, lengths):
    model, x = layers(form, 2), torch.randn(shape)
    moved, call = copy.deepcopy(model).to("npu"), lengths("npu")
    assert_close(run(moved, x.to("npu"), **call).cpu(), run(model, x, **lengths("cpu")))
    assert waits_of(run, moved, x.to("npu"), **call) == 0


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("storage", [{}, {"is_paged": True, "page_size": 2, "total_num_pages": 8}])
def test_a_cached_step_gives_the_cpus_result_and_only_its_first_layer_waits(mode, storage):
    model, x = layers("bshd", 2), torch.randn(2, 4, 32)
    expected = run(model, x, cu_seqlens_q=totals("cpu", 0, 4, 8))[:, 3:].flip(0)
    model, x = model.to("npu"), x.to("npu")
    with mode():
        cache = te.InferenceParams(2, 8, 2, 16, torch.float32, **storage)
        cache.pre_step({0: 3, 1: 3})
        run(model, x[:, :3], inference_params=cache)
        cache.pre_step({1: 1, 0: 1})
        last = x[:, 3:].flip(0)
        assert_close(run(model, last, inference_params=cache).cpu(), expected)
        assert waits_of(run, model, last, inference_params=cache) == 0
