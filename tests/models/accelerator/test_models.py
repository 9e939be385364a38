"""Whole models give the CPU's results and gradients, on the accelerator's own kernels."""

import pytest
import torch

import compat
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat._bench.lidar import backbones
from compat.dispatch._registry import PLAIN_TORCH
from compat.mmcv.ops import MultiScaleDeformableAttention

pytestmark = pytest.mark.filterwarnings("ignore::compat.FallbackWarning")


def backends_of(op, used):
    return {backend for name, backend in used if name == op}


def assert_native(used, *ops):
    for op in ops:
        assert backends_of(op, used) - set(PLAIN_TORCH), op


def cloud(shape, channels, rows=150):
    extent = torch.Size([2, *shape])
    sites = torch.stack(torch.unravel_index(torch.randperm(extent.numel())[:rows], extent), 1).int()
    features = torch.randn(rows, channels)
    return lambda place: spconv.SparseConvTensor(features.to(place), sites.to(place), shape, 2)


def test_the_sparse_backbone(like_the_cpu):
    make, network = cloud([41, 12, 10], 4), backbones.build("VoxelResBackBone8x", spconv).eval()
    used = like_the_cpu(network, lambda model, place: model(make(place)).dense())
    assert backends_of("sparse_conv", used).isdisjoint(PLAIN_TORCH)


def test_a_sparse_unet_that_mixes_backends(like_the_cpu):
    unet = spconv.SparseSequential(
        spconv.SubMConv3d(3, 6, (1, 3, 3), indice_key="fine"),
        spconv.SparseConv3d(6, 9, 3, 2, 1, indice_key="down"),
        spconv.SubMConv3d(9, 9, 3, dilation=2),
        spconv.SparseMaxPool3d(2, indice_key="pool"),
        spconv.SparseInverseConv3d(9, 7, 2, "pool"),
        spconv.SparseInverseConv3d(7, 6, 3, "down"),
        spconv.SubMConv3d(6, 4, (1, 3, 3), indice_key="fine"),
        spconv.SparseConvTranspose3d(4, 2, 3, 2, 1),
    )
    make = cloud([7, 9, 8], 3)
    assert_native(
        like_the_cpu(unet, lambda model, place: model(make(place)).dense()), "sparse_conv"
    )


def test_global_pools(like_the_cpu):
    make = cloud([7, 9, 8], 3)
    for pool in (spconv.SparseGlobalMaxPool(), spconv.SparseGlobalAvgPool()):
        model = spconv.SparseSequential(spconv.SubMConv3d(3, 5, 3), pool)
        like_the_cpu(model, lambda model, place: model(make(place)))


def test_deformable_attention(like_the_cpu):
    attention = MultiScaleDeformableAttention(40, 4, 2, 3, dropout=0)
    torch.nn.init.normal_(attention.attention_weights.weight, std=0.1)
    inputs = {
        "query": torch.randn(7, 2, 40),
        "value": torch.randn(26, 2, 40),
        "reference_points": torch.rand(2, 7, 2, 2),
        "spatial_shapes": torch.tensor([[4, 5], [2, 3]]),
    }

    def run(model, place):
        return model(**{name: tensor.to(place) for name, tensor in inputs.items()})

    assert_native(like_the_cpu(attention, run), "deformable_attention")


def test_a_llama_block(like_the_cpu):
    options = {"normalization": "RMSNorm", "bias": False, "device": "cpu"}
    block = torch.nn.ModuleList(
        [
            te.LayerNormLinear(32, 96, **options),
            te.LayerNormMLP(32, 48, activation="swiglu", **options),
        ]
    )
    x = torch.randn(9, 2, 32)

    def run(model, place):
        q, k, v = model[0](x.to(place)).view(9, 2, 3, 4, 8).unbind(2)
        angles = te.RotaryPositionEmbedding(8).to(place)(9)
        q, k = (te.attention.apply_rotary_pos_emb(t, angles) for t in (q, k))
        scores = torch.einsum("sbhd,tbhd->bhst", q, k).softmax(3)
        return model[1](x.to(place) + torch.einsum("bhst,tbhd->sbhd", scores, v).flatten(2))

    assert_native(like_the_cpu(block, run), "rms_norm", "rotary", "activation")


@pytest.mark.oracle("diffusers")
def test_a_scheduler_rollout(like_the_cpu):
    from compat.scheduler import FlowMatchSDEDiscreteScheduler

    start = torch.randn(3, 5, 8)

    def run(model, place):
        scheduler, x = FlowMatchSDEDiscreteScheduler(shift=3.0), start.to(place)
        scheduler.set_timesteps(4, place)
        scheduler.generator = torch.Generator().manual_seed(0)
        with torch.no_grad(), scheduler.record() as recording:
            for timestep in scheduler.timesteps:
                x = scheduler.step(model(x), timestep, x).prev_sample
        batch = recording.rollout()[:, 1]
        _, log_prob, *_ = scheduler.sample_previous_step(
            batch.latents, model(batch.latents), batch.timesteps, prev_sample=batch.next_latents
        )
        assert torch.equal(log_prob, batch.log_probs)
        return log_prob

    assert backends_of("sde_step", like_the_cpu(torch.nn.Linear(8, 8), run))


def test_tensors_on_mixed_devices_are_named(device):
    with pytest.raises(ValueError, match=f"input on cpu, weight on {device.type}"):
        te.RMSNorm(4)(torch.ones(4))
    assert compat.device() == device
