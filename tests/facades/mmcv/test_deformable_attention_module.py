"""The module against mmcv's, and under compile and export."""

import copy
import inspect
import io
import pickle

import pytest
import torch

import compat
from compat._bench.mmcv_peer import mmcv_attention
from compat.mmcv.ops import MultiScaleDeformableAttention, multi_scale_deform_attn

against_mmcv = pytest.mark.oracle("mmcv")
SETTINGS = {"embed_dims": 24, "num_heads": 3, "num_levels": 2, "num_points": 5, "dropout": 0.0}


def trained(cls=MultiScaleDeformableAttention, **settings):
    module = cls(**SETTINGS | settings)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module


def make_inputs(queries=7, width=2, batch_first=False, batch=2):
    def tokens(length):
        return torch.randn((batch, length, 24) if batch_first else (length, batch, 24))

    return {
        "query": tokens(queries),
        "value": tokens(26),
        "query_pos": tokens(queries),
        "key_padding_mask": torch.rand(batch, 26) < 0.3,
        "reference_points": torch.rand(batch, queries, 2, width),
        "spatial_shapes": torch.tensor([[4, 5], [2, 3]]),
        "level_start_index": torch.tensor([0, 20]),
    }


def with_gradients(module, inputs):
    inputs = {k: t.detach().requires_grad_(t.is_floating_point()) for k, t in inputs.items()}
    output = module(**inputs)
    leaves = [*module.parameters(), *(t for t in inputs.values() if t.requires_grad)]
    return output, *torch.autograd.grad(output.square().mean(), leaves)


@against_mmcv
def test_signatures_are_mmcvs():
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    theirs, ours = mmcv_attention(), multi_scale_deform_attn
    for find in (
        lambda module: module.MultiScaleDeformableAttention.__init__,
        lambda module: module.MultiScaleDeformableAttention.forward,
        lambda module: module.multi_scale_deformable_attn_pytorch,
    ):
        assert parameters(find(ours)) == parameters(find(theirs))
    assert ["ctx", *inspect.signature(ours.MultiScaleDeformableAttnFunction.apply).parameters] == [
        *inspect.signature(theirs.MultiScaleDeformableAttnFunction.forward).parameters
    ]


@against_mmcv
@pytest.mark.parametrize("settings", [{}, SETTINGS | {"value_proj_ratio": 0.5}])
def test_one_seed_gives_mmcvs_first_weights(settings):
    states = []
    for cls in (MultiScaleDeformableAttention, mmcv_attention().MultiScaleDeformableAttention):
        torch.manual_seed(1)
        states.append(cls(**settings).state_dict())
    assert list(states[0]) == list(states[1])
    torch.testing.assert_close(*states, rtol=0, atol=0)


@against_mmcv
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("width", [2, 4])
def test_mmcvs_checkpoint_gives_mmcvs_numbers_and_gradients(backend, batch_first, width):
    settings = {"batch_first": batch_first, "value_proj_ratio": 2.0}
    theirs = trained(mmcv_attention().MultiScaleDeformableAttention, **settings)
    checkpoint = io.BytesIO()
    torch.save(theirs.state_dict(), checkpoint)
    ours = MultiScaleDeformableAttention(**SETTINGS | settings)
    ours.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue())))
    inputs = make_inputs(7, width, batch_first)
    with compat.trace() as trace:
        actual = with_gradients(ours, inputs)
    torch.testing.assert_close(actual, with_gradients(theirs, inputs), rtol=1e-4, atol=1e-4)
    assert [(call.op, call.backend) for call in trace.calls] == [("deformable_attention", backend)]


@against_mmcv
def test_value_and_identity_default_to_the_query_without_its_position(backend):
    theirs, ours = trained(mmcv_attention().MultiScaleDeformableAttention), trained()
    theirs.load_state_dict(ours.state_dict())
    inputs = make_inputs(queries=26)
    del inputs["value"], inputs["level_start_index"]
    torch.testing.assert_close(ours(**inputs), theirs(**inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.oracle("mmengine")
def test_it_is_a_base_module_outside_the_registry():
    from mmengine.model import BaseModule
    from mmengine.registry import MODELS

    assert isinstance(trained(), BaseModule)
    # A compiled mmcv enters its own layer under this name.
    assert MultiScaleDeformableAttention not in MODELS.module_dict.values()


def test_residual_is_the_old_name_of_identity():
    module, inputs, identity = trained(), make_inputs(), torch.randn(7, 2, 24)
    with pytest.warns(DeprecationWarning, match="'residual' is now 'identity'"):
        assert torch.equal(module(residual=identity, **inputs), module(identity=identity, **inputs))
    with pytest.raises(TypeError, match="pass only 'identity'"):
        module(residual=identity, identity=identity, **inputs)


def test_first_weights_keep_the_modules_dtype():
    module = trained().double()
    module.init_weights()
    assert {parameter.dtype for parameter in module.parameters()} == {torch.float64}


def test_autocast_trains(backend):
    module, inputs = trained(), make_inputs()
    with torch.autocast("cpu"):
        output = module(**inputs)
    expected = module(**inputs)
    assert 0 < (output - expected).norm() < 0.05 * expected.norm()
    output.sum().backward()
    assert all(parameter.grad.any() for parameter in module.parameters())


@pytest.mark.parametrize("sizes", [{"queries": 0}, {"batch": 0}])
def test_empty_input_gives_zero_gradients(backend, sizes):
    module, inputs = trained(), make_inputs(**sizes)
    output = module(**inputs)
    output.sum().backward()
    assert output.shape == inputs["query"].shape
    assert not any(parameter.grad.any() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("reference_points", lambda t: t[..., :1], r"reference_points .*\[2, 7, 2, 2 or 4\]"),
        ("reference_points", lambda t: t[:, :5], r"reference_points .*\[2, 7, 2, 2 or 4\]"),
        ("reference_points", lambda t: None, "reference_points must be a torch.Tensor"),
        ("spatial_shapes", lambda t: t[[0, 1, 1]], r"spatial_shapes must have shape \[2, 2\]"),
        ("spatial_shapes", lambda t: t[:1], "level_start_index"),
        ("key_padding_mask", lambda t: t.t(), r"key_padding_mask must have shape \[2, 26\]"),
        ("value", lambda t: t.transpose(0, 1), "batch_first is False"),
        ("query", lambda t: t[..., :5], r"query must have shape \[length, batch, 24\]"),
    ],
)
def test_bad_input_is_named(name, spoil, message):
    inputs = make_inputs()
    with pytest.raises((ValueError, TypeError), match=message):
        trained()(**inputs | {name: spoil(inputs[name])})


@pytest.mark.parametrize("name", ["identity", "query_pos"])
def test_an_addend_in_the_other_layout_is_named(name):
    inputs = make_inputs(batch=1)
    with pytest.raises(ValueError, match=f"{name} must broadcast"):
        trained()(**inputs | {name: inputs["query"].transpose(0, 1)})


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match="embed_dims must be divisible by num_heads"):
        MultiScaleDeformableAttention(embed_dims=30, num_heads=4)


def test_copies_give_the_same_result():
    module, inputs = trained(), make_inputs()
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(twin(**inputs), module(**inputs))


def test_it_compiles_whole_and_still_checks_its_tables(backend):
    torch.compiler.reset()
    module = trained()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for queries in (7, 9, 12):
        inputs = make_inputs(queries)
        torch.testing.assert_close(with_gradients(compiled, inputs), with_gradients(module, inputs))
    with pytest.raises(ValueError, match=r"level_start_index\[1\] is 25"):
        compiled(**inputs | {"level_start_index": torch.tensor([0, 25])})


@pytest.mark.parametrize("strict", [False, True])
def test_it_exports_with_any_number_of_queries(backend, strict):
    module, inputs, queries = trained(), make_inputs(), torch.export.Dim("queries")
    dynamic = dict.fromkeys(inputs) | {
        "query": {0: queries},
        "query_pos": {0: queries},
        "reference_points": {1: queries},
    }
    # Export cannot match dynamic shapes to the `**kwargs` of mmcv's signature, so a model wraps it.
    model = Model(module)
    program = torch.export.export(model, (inputs,), dynamic_shapes=(dynamic,), strict=strict)
    saved = io.BytesIO()
    torch.export.save(program, saved)
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()
    for count in (1, 30):
        inputs = make_inputs(count)
        torch.testing.assert_close(loaded(inputs), module(**inputs))


class Model(torch.nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.attention = attention

    def forward(self, inputs):
        return self.attention(**inputs)


def test_one_levels_map_is_read_as_mmcvs_kernel_reads_it(backend):
    """The kernel counts levels in `spatial_shapes`, and steps through its inputs by that count."""
    layer = MultiScaleDeformableAttention(2, 1, 2, 1, dropout=0.0, batch_first=True)
    for linear in (layer.value_proj, layer.output_proj):
        linear.weight.data = torch.eye(2)
    layer.sampling_offsets.bias.data = torch.tensor([0.0, 0, 1, 0])
    layer.attention_weights.bias.data = torch.tensor([1.0, 3]).log()
    value = torch.tensor([[[4.0, -8], [-12, 16], [100, 100], [100, 100]]])
    with pytest.warns(UserWarning, match="one level, but the layer has num_levels=2"):
        output = layer(
            torch.zeros(1, 2, 2),
            value=value,
            reference_points=torch.tensor([[[[0.125, 0.5]], [[0.625, 0.5]]]]),
            spatial_shapes=torch.tensor([[1, 4]]),
            level_start_index=torch.tensor([0]),
        )
    # The second query gets the sample and the weight of the first one's second level.
    torch.testing.assert_close(output, torch.tensor([[[1.0, -2], [-9, 12]]]))
