"""Megatron's MoE layer on our fused parts, against its own unfused functions and experts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_MEGATRON"), reason="it needs megatron-core"
)
PROGRAM = Path(__file__).with_name("programs") / "moe_layer.py"
FUSED = {
    *("grouped_matmul", "grouped_weight_gradient", "moe_permute", "moe_unpermute"),
    *("moe_route", "moe_scores", "moe_balance_loss"),
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    file = tmp_path_factory.mktemp("moe") / "cases.json"
    command = [sys.executable, "-m", "compat", "run", "--device", "cpu", PROGRAM, file]
    subprocess.run(command, check=True, timeout=600)
    return json.loads(file.read_text())


@pytest.mark.parametrize(
    "name", ["plain", "gathered", "switch", "deepseek", "dropping", "padded", "late_gradients"]
)
def test_the_output_and_the_gradients_are_the_unfused_layers(cases, name):
    is_in_main_grad = name == "late_gradients"
    assert FUSED - set(cases[name]["ops"]) <= (
        {"grouped_weight_gradient"} if is_in_main_grad else set()
    )
    assert max(cases[name]["from_local"]) < 1e-5


@pytest.mark.parametrize("name", ["delayed", "tensorwise", "mxfp8", "blockwise", "padded_map"])
def test_in_fp8_they_are_off_by_its_rounding(cases, name):
    assert all(0.02 < gap < 0.2 for gap in cases[f"fp8_{name}"]["from_local"])


@pytest.mark.parametrize("name", ["plain", "fp8_delayed"])
def test_a_distributed_checkpoint_restores_the_experts_and_their_scales(cases, name):
    assert cases[name]["from_resumed"] == [0, 0, 0, 0]
