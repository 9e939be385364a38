"""What saves a layer's activations: random trackers, marked repeats and offloading."""

import copy

import pytest
import torch
from torch.nn.functional import dropout
from torch.testing import assert_close

from compat._ops.transformer import offload
from compat.transformer_engine import pytorch as te
from compat.transformer_engine.common.recipe import DelayedScaling
from compat.transformer_engine.pytorch.distributed import activation_recompute_forward


def test_a_tracker_goes_on_from_its_own_seed():
    tracker, before = te.CudaRNGStatesTracker(), torch.get_rng_state()
    tracker.add("mine", 5)
    generator = torch.Generator().manual_seed(5)
    for _ in range(2):
        with tracker.fork("mine"):
            assert torch.equal(torch.rand(3), torch.rand(3, generator=generator))
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(RuntimeError, match="seed 5"):
        tracker.add("other", 5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_the_trackers_draws_and_leaves_it_where_it_was(reentrant):
    tracker, x = te.CudaRNGStatesTracker(), torch.ones(99, requires_grad=True)
    tracker.add("model-parallel-rng", 1)
    drop = tracker.fork()(lambda x: dropout(x, 0.5))
    options = {"get_rng_state_tracker": lambda: tracker, "use_reentrant": reentrant}
    y = te.checkpoint(drop, x, **options) + 3 * te.checkpoint(drop, x, **options)
    state = tracker.get_states()
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert_close(tracker.get_states(), state)


def test_marked_passes_are_repeated_at_their_own_scales():
    torch.manual_seed(0)
    layer, inputs = te.Linear(16, 16), [size * torch.randn(8, 16) for size in (1e-3, 1, 50)]
    unmarked, recipe = copy.deepcopy(layer), DelayedScaling(amax_history_len=2)

    def run(layer, x, *marks):
        with te.autocast(recipe=recipe), activation_recompute_forward(*marks):
            return layer(x)

    for each in (layer, unmarked):  # An evaluation is never repeated.
        run(each.eval(), inputs[1], each is layer)
        each.train()
    first = [run(layer, x, True, False) for x in inputs]
    assert_close([run(layer, x, True, True) for x in inputs], first, rtol=0, atol=0)
    assert_close([run(unmarked, x) for x in inputs], first, rtol=0, atol=0)
    assert torch.equal(layer.get_extra_state(), unmarked.get_extra_state())


def test_only_the_first_layers_of_each_pass_are_offloaded(monkeypatch):
    packed, pack = [], offload._pack
    monkeypatch.setattr(offload, "_pack", lambda x: packed.append(len(x)) or pack(x))
    context, commit = te.get_cpu_offload_context(True, num_layers=2, model_layers=3)
    for size in (1, 2, 3, 4, 5, 6):
        x = torch.randn(size, requires_grad=True)
        with context:
            y = x.exp()
        commit(y).sum().backward()
        assert torch.equal(x.grad, y)
    assert packed == [1, 2, 4, 5]
    with pytest.raises(ValueError, match="num_layers"):
        te.get_cpu_offload_context(True, num_layers=3, model_layers=3)
