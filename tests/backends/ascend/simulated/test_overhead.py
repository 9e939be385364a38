"""What compat adds around a vendor's call, counted on a second call."""

import pytest
import torch
from torch_npu import simulator

import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat import rotary
from compat.mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction

pytestmark = pytest.mark.usefixtures("unchecked")


def watched(run):
    run()
    with simulator.watch() as seen:
        run()
    return seen


def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype, device="npu", requires_grad=True)


def test_norm_rotary_and_swiglu_are_the_vendors_calls_alone():
    norm, x, table = te.RMSNorm(8, params_dtype=torch.bfloat16), ones(2, 4, 5, 8), ones(2, 5, 8)

    def run():
        te.ops.SwiGLU()(rotary.apply_rotary_pos_emb(norm(x), x, table, table)[0])

    seen = watched(run)
    assert seen.vendor == {"npu_rms_norm": 1, "npu_rotary_mul": 2, "npu_swiglu": 1}
    assert (seen.aten, seen.waits, seen.uploads) == ({}, 0, 0)


def test_attention_reads_its_tables_once_for_all_layers():
    shapes, starts = torch.tensor([[2, 3]], device="npu"), torch.tensor([0], device="npu")
    tensors = [
        ones(*shape, dtype=torch.float16)
        for shape in ((1, 6, 2, 8), (1, 3, 2, 1, 4, 2), (1, 3, 2, 1, 4))
    ]

    def run():
        return MultiScaleDeformableAttnFunction.apply(tensors[0], shapes, starts, *tensors[1:])

    seen = watched(run)
    assert (seen.aten, seen.waits) == ({"nan_to_num": 1}, 0)
    shapes[0, 0] = 3
    with pytest.raises(ValueError, match="9 rows of spatial_shapes outside"):
        run()


def test_each_sparse_table_is_built_once():
    unet = spconv.SparseSequential(
        spconv.SubMConv3d(16, 16, 3, bias=False, indice_key="fine"),
        spconv.SparseConv3d(16, 16, 3, 2, 1, bias=False, indice_key="down"),
        spconv.SparseInverseConv3d(16, 16, 3, "down", bias=False),
        spconv.SubMConv3d(16, 16, 3, bias=False, indice_key="fine"),
    ).to("npu")
    sites = torch.tensor([[0, 1, 2, 3], [0, 2, 2, 3]], dtype=torch.int32, device="npu")
    x = spconv.SparseConvTensor(ones(2, 16, dtype=torch.float32), sites, [5, 5, 5], 1)
    seen = watched(lambda: unet(x))
    calls = {"indice_subm_conv": 2, "subm_table": 1, "indice_conv": 1, "indice_inverse_conv": 1}
    assert seen.vendor == calls
    # The input's sites are checked once against the grid, and once for repeats.
    assert seen.waits == 2
    keyed = unet[0](x)
    again = watched(lambda: unet[3](keyed))
    assert (again.aten, again.waits) == ({"clone": 1}, 0)  # The weight, into the vendor's layout.


@pytest.mark.oracle("diffusers")
@pytest.mark.filterwarnings("ignore::compat.FallbackWarning")
def test_the_scheduler_and_emulated_fp8_do_not_wait():
    from compat.scheduler import FlowMatchSDEDiscreteScheduler

    scheduler, layer, x = FlowMatchSDEDiscreteScheduler(), te.Linear(8, 8), ones(2, 8)
    scheduler.set_timesteps(4, "npu")

    def run():
        with te.autocast():
            v = layer(x)
        scheduler.step(v, scheduler.timesteps[0], x).log_prob.sum().backward()

    assert watched(run).waits == 0


@pytest.mark.oracle("diffusers")
@pytest.mark.filterwarnings("ignore::compat.FallbackWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"sde_window": [(0, 2), (3, 4)], "noise_level_per_row": [0.3, 0.7], "tail_steps": 3},
        {"sde_steps": [1, 9], "noise_level_per_step": [0.5] * 10, "use_unipc_sigmas": True},
    ],
)
def test_no_later_step_or_term_of_a_loss_waits_wherever_the_noise_goes(settings):
    from compat.scheduler import FlowMatchSDEDiscreteScheduler

    def sample_and_score(device):
        scheduler = FlowMatchSDEDiscreteScheduler(sde_type="cps", dpm_solver="outside", **settings)
        scheduler.generator = torch.Generator().manual_seed(0)
        scheduler.set_timesteps(10, device)
        x = torch.linspace(-2, 2, 16).view(2, 8).to(device)
        with scheduler.record(noisy_only=True, keep_means=True) as recording:
            x = scheduler.step(x.cos(), scheduler.timesteps[0], x).prev_sample
            with simulator.watch() as stepping:
                for timestep in scheduler.timesteps[1:]:
                    x = scheduler.step(x.cos(), timestep, x).prev_sample
        rollout = recording.rollout()
        with simulator.watch() as scoring:
            batch = rollout[:, 0]
            replay = batch.replay(batch.latents.sin())
            terms = replay.kl(batch.replay(batch.latents)), replay.guard_log_ratio, replay.std
            results = x, *terms, replay.pred_original_sample, rollout.noisy, rollout.step_indices
        assert (stepping.waits, scoring.waits) == (0, 0)
        return [each.cpu() for each in results]

    torch.testing.assert_close(sample_and_score("npu"), sample_and_score("cpu"))
