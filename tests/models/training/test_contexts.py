"""Our context managers, under an exception and under threads."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
import torch
from catalogue import RECIPES, assert_same, floats
from networks import flow_scheduler, sample
from torch.utils.checkpoint import checkpoint

import compat
import compat.transformer_engine.pytorch as te
from compat.dispatch import _policy, _shadow, _trace
from compat.transformer_engine.pytorch._state import state

fp8_is_on = te.fp8.FP8GlobalStateManager.is_fp8_enabled


def process_state():
    settings = [
        dict(value._overrides) | {"now": value.value}
        for module in (_policy, _shadow, _trace)
        for value in vars(module).values()
        if isinstance(value, _policy.Setting)
    ]
    lists = _trace._listeners, _shadow._watches, state.contexts, state.thread.planners
    queued = state.forward_updates._waiting
    return settings, [*map(list, lists)], list(queued), torch.is_grad_enabled()


def inside(make):
    def run(function):
        with make():
            function()

    return run


BLOCKS = {
    "use_backend": inside(lambda: compat.use_backend("reference")),
    "strict": inside(lambda: compat.strict(False)),
    "trace": inside(compat.trace),
    "tally": inside(_trace.tally),
    "shadow": inside(compat.shadow),
    "autocast": inside(te.autocast),
    "fp8_autocast": inside(partial(te.fp8_autocast, False, True)),
    "autocast as a decorator": lambda function: te.autocast()(function)(),
    "checkpoint": te.autocast()(te.checkpoint),
}


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("block", BLOCKS)
def test_an_exception_leaves_no_state(block, error):
    layer, before = te.LayerNormLinear(4, 4), process_state()

    def fail():
        layer(torch.ones(4))
        assert process_state() != before
        raise error("ours")

    with pytest.raises(error, match="ours"):
        BLOCKS[block](fail)
    assert process_state() == before


def test_an_exception_in_a_repeated_pass_leaves_no_state():
    layer, before, fails = te.Linear(4, 4), process_state(), iter([False, True])

    def function(x):
        if next(fails):
            raise MemoryError
        return layer(x)

    with te.autocast():
        y = te.checkpoint(function, floats(4))
    with pytest.raises(MemoryError):
        y.sum().backward()
    assert process_state() == before


@pytest.mark.oracle("diffusers")
def test_recording_ends_at_an_exception_and_does_not_pass_to_copies():
    scheduler, x = flow_scheduler(), torch.randn(2, 4)
    with suppress(KeyError), scheduler.record() as recording:
        scheduler.step(x, scheduler.timesteps[0], x)
        twins = [copy.deepcopy(scheduler), pickle.loads(pickle.dumps(scheduler))]
        raise KeyError
    for each in (scheduler, *twins):
        assert sample(each, torch.sin, x).shape == (2, 3)
        assert each._recordings == []
    assert recording.rollout().shape == (2, 1)


def on_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_another_threads_layers_stay_out_of_a_checkpoint():
    layer, other, x = te.Linear(4, 4), te.Linear(4, 4), floats(3, 4)
    with te.autocast():
        other(1000 * x)
    visits = [partial(on_another_thread, other, x)]

    def function(x):
        if visits:
            visits.pop()()
        return layer(x).sin()

    results, twin = [], copy.deepcopy(layer)
    for run, owner in ((partial(te.checkpoint, function), layer), (lambda x: twin(x).sin(), twin)):
        with te.autocast():
            y = run(x)
        results.append(torch.autograd.grad(y.sum(), [x, owner.weight]))
    assert_same(*results)


def test_another_thread_may_enter_and_leave_autocast_during_a_checkpoint():
    block = te.autocast()
    te.checkpoint(on_another_thread, block.__enter__)
    entered = fp8_is_on()
    te.checkpoint(on_another_thread, block.__exit__, None)
    assert (entered, fp8_is_on()) == (True, False)


class TestTorchsOwnCheckpoint:
    @staticmethod
    def gradient(layer, x, recipe, within, through):
        block, layer = te.autocast(recipe=RECIPES[recipe]), copy.deepcopy(layer)
        y = through(block(layer), x) if within else block(through)(layer, x)
        y.sin().sum().backward()
        return layer.weight.grad

    @pytest.mark.parametrize(
        ("recipe", "within", "reentrant"),
        [("mx", False, True), ("mx", False, False), ("delayed", True, False)],
    )
    def test_it_warns_where_it_cannot_repeat_the_pass(self, reentrant, recipe, within):
        through = partial(checkpoint, use_reentrant=reentrant)
        refusal = suppress(RuntimeError)  # Torch may go on to notice that other tensors were saved.
        with pytest.warns(RuntimeWarning, match=r"te\.checkpoint"), refusal:
            self.gradient(te.Linear(8, 8), floats(3, 8), recipe, within, through)

    @pytest.mark.parametrize(
        ("recipe", "reentrant"), [("current", True), ("mx", False), ("delayed", True)]
    )
    def test_it_is_right_around_an_autocast_that_keeps_its_scales(self, reentrant, recipe):
        gradient = partial(self.gradient, te.Linear(8, 8), floats(3, 8), recipe, True)
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            actual = gradient(partial(checkpoint, use_reentrant=reentrant))
        assert_same(actual, gradient(lambda function, x: function(x)))
