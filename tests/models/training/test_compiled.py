"""Training under `torch.compile`, with sizes that change from step to step."""

import copy
import os

import pytest
import torch
from networks import ALL, flow_scheduler, sample
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def _nothing_is_compiled_yet():
    torch.compiler.reset()


# Compiling is slow, so `COMPILE_EVERY_MODULE=1` asks for the rest.
SOME = [
    "spconv.SubMConv3d",
    "mmcv.ModulatedDeformConv2dPack",
    "mmcv.RoIAlign",
    "transformer_engine.Linear-delayed",
]


@pytest.mark.parametrize("name", ALL if os.environ.get("COMPILE_EVERY_MODULE") else SOME)
def test_a_compiled_module_trains_as_the_eager_one(name):
    example = ALL[name]
    eager = example.module()
    compiled = copy.deepcopy(eager)
    compiled.forward = torch.compile(compiled.forward, backend="aot_eager")
    for n in (5, 3):
        inputs = example.draw(n)
        assert_close(example.step(compiled, inputs), example.step(eager, inputs))


@pytest.mark.oracle("diffusers")
def test_a_compiled_replay_has_a_ratio_of_one_and_the_eager_gradient():
    model = torch.nn.Linear(4, 4)
    step = sample(flow_scheduler(), model, torch.randn(2, 4))[:, 1]

    def score():
        return step.replay(model(step.latents)).log_prob

    scores = torch.compile(score, backend="aot_eager", fullgraph=True)(), score()
    assert torch.equal(scores[0], step.log_probs)
    assert_close(*[torch.autograd.grad(each.sum(), model.weight) for each in scores])
