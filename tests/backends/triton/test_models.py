"""Whole blocks, through the public classes, give the reference's values and gradients."""

import pytest
import torch
from torch.func import functional_call

import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat.mmcv.ops import MultiScaleDeformableAttention
from compat.transformer_engine.pytorch.attention.rope import apply_rotary_pos_emb

pytestmark = pytest.mark.only_backend("triton")


def with_parameters(module, *inputs):
    """The module as a function of its inputs and then its parameters, and those arguments."""
    names, parameters = zip(*module.named_parameters(), strict=True)

    def function(*args):
        state = dict(zip(names, args[len(inputs) :], strict=True))
        return functional_call(module, state, args[: len(inputs)])

    return function, *inputs, *parameters


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = spconv.SubMConv3d(4, 16, 3, indice_key="fine")
        self.down = spconv.SparseConv3d(16, 24, 2, stride=2, indice_key="down")
        self.up = spconv.SparseInverseConv3d(24, 16, 2, indice_key="down")

    def forward(self, features, indices):
        skip = self.stem(spconv.SparseConvTensor(features, indices, [5, 12, 11], 2))
        coarse = self.down(skip.replace_feature(skip.features.tanh()))
        return self.up(coarse).features + skip.features, coarse.indices


def test_a_sparse_u_net(agrees):
    indices = torch.stack([torch.randint(limit, (200,)) for limit in (2, 5, 12, 11)], 1).int()
    features = torch.randn(200, 4, requires_grad=True)
    ops = agrees(*with_parameters(UNet(), features, indices))
    assert ops == {"sparse_conv"}


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = MultiScaleDeformableAttention(64, 2, 2, dropout=0, batch_first=True)
        for linear in (self.layer.sampling_offsets, self.layer.attention_weights):
            torch.nn.init.normal_(linear.weight, std=0.1)

    def forward(self, query, points, shapes, starts):
        levels = {"spatial_shapes": shapes, "level_start_index": starts}
        return self.layer(query, reference_points=points, **levels)


def test_deformable_attention(agrees):
    query, points = torch.randn(2, 19, 64, requires_grad=True), torch.rand(2, 19, 2, 2)
    levels = torch.tensor([[3, 5], [2, 2]]), torch.tensor([0, 15])
    assert agrees(*with_parameters(Attention(), query, points, *levels)) == {"deformable_attention"}


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.gate = te.RMSNorm(128, device="cpu"), te.ops.SwiGLU()
        torch.nn.init.normal_(self.norm.weight)

    def forward(self, x, angles):
        turned = apply_rotary_pos_emb(self.norm(x).unflatten(2, (2, 64)), angles)
        return self.gate(turned.flatten(2))


def test_a_norm_rotary_swiglu_block(agrees):
    x, angles = torch.randn(45, 2, 128, requires_grad=True), torch.randn(45, 1, 1, 64)
    assert agrees(*with_parameters(Block(), x, angles)) == {"rms_norm", "rotary", "activation"}


@pytest.mark.oracle("diffusers")
def test_a_scheduler_step(agrees):
    from compat.scheduler import FlowMatchSDEDiscreteScheduler

    def step(velocity, latents):
        scheduler = FlowMatchSDEDiscreteScheduler()
        scheduler.set_timesteps(4, device=latents.device)
        generator = torch.Generator().manual_seed(0)
        result = scheduler.step(velocity, scheduler.timesteps[1], latents, generator=generator)
        return result.prev_sample, result.log_prob, result.prev_sample_mean

    velocity, latents = (torch.randn(2, 4, 30, 30, requires_grad=True) for _ in range(2))
    assert agrees(step, velocity, latents) == {"sde_step"}
