"""What a training loop does to a module, done to each of ours. A plain step is the oracle."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch
from catalogue import EXAMPLES, assert_same
from networks import ALL
from torch import nn
from torch.utils.checkpoint import checkpoint

import compat
import compat.transformer_engine.pytorch as te


@pytest.fixture(params=ALL)
def example(request):
    return ALL[request.param]


@pytest.mark.oracle("mmcv")
def test_the_catalogue_has_every_module():
    root, ours = Path(compat.__file__).parent, set()
    for file in root.glob("*/**/*.py"):
        parts = file.relative_to(root.parent).with_suffix("").parts
        if parts[1] not in ("_bench", "backends", "cli", "migration", "scheduler"):
            source = import_module(".".join(parts).removesuffix(".__init__"))
            ours |= {
                value
                for value in vars(source).values()
                if isinstance(value, type)
                and issubclass(value, nn.Module)
                and value.__module__ == source.__name__
            }
    parts = [part for example in EXAMPLES.values() for part in example.module().modules()]
    assert len(ours) > 150
    assert ours - {base for part in parts for base in type(part).__mro__} == set()


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_copies_made_in_mid_training_go_on_alike(example):
    module, resumed = example.module(), example.module()
    example.step(module, example.draw())
    resumed.load_state_dict(saved_and_loaded(module.state_dict()))
    twins = copy.deepcopy(module), pickle.loads(pickle.dumps(module)), saved_and_loaded(module)
    inputs = example.draw()
    expected = example.step(module, inputs)
    for twin in (*twins, resumed):
        assert_same(example.step(twin, inputs), expected)


def test_an_empty_batch_gives_every_parameter_a_zero_gradient(example):
    """DDP waits for ever, or raises, if one rank leaves a parameter out."""
    module = example.module()
    reached = example.step(module, example.draw())["gradients"]
    result = example.step(module, example.draw(0))
    zeros = {name: None if g is None else torch.zeros_like(g) for name, g in reached.items()}
    assert_same(result["gradients"], zeros)
    assert all(tensor.isfinite().all() for tensor in result["state"].values())


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_checkpointing_changes_nothing(example, reentrant):
    module = example.module()
    twin = copy.deepcopy(module)
    through = partial(te.checkpoint if example.recipe else checkpoint, use_reentrant=reentrant)
    for _ in range(2):
        inputs = example.draw()
        actual, expected = example.step(twin, inputs, through), example.step(module, inputs)
        if any("running_mean" in name for name in actual["state"]):  # As torch's, it counts twice.
            del actual["state"], expected["state"]
        assert_same(actual, expected)


def test_training_goes_on_after_validation_in_inference_mode(example):
    """Lightning validates so before the first step, and may keep the inputs."""
    module, inputs, results = example.module(), example.draw(), []
    for mode in (torch.inference_mode, torch.no_grad):
        twin = copy.deepcopy(module)
        with mode(), example.precision():
            example.forward(twin.eval(), *inputs)
        results.append(example.step(twin.train(), inputs))
    assert_same(*results)


def test_threads_share_a_module(example):
    module, batches = example.module().eval(), [example.draw(n) for n in (2, 3, 4, 5)]

    def run(inputs):
        outputs = example.forward(module, *inputs)
        leaves = [leaf for leaf in (*inputs, *module.parameters()) if leaf.requires_grad]
        losses = [output.sin().sum() for output in outputs if output.requires_grad]
        return outputs, torch.autograd.grad(losses, leaves, allow_unused=True) if losses else ()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, batches))
    assert_same(results, [run(inputs) for inputs in batches])


def test_a_step_frees_its_tensors_at_once(example, garbage):
    module = example.module()
    example.step(module, example.draw())
    garbage()
    example.step(module, example.draw())
    assert garbage() == []
