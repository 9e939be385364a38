"""The optimizers against torch's in float64, and the functions over lists against formulas."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from compat.transformer_engine.pytorch import optimizers
from compat.transformer_engine.pytorch.optimizers import FusedAdam, FusedSGD, multi_tensor_applier

ADAM = {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}
MASTERS = {"master_weights": True}


def draw(seed):
    """Values that every dtype holds exactly, in a transposed, an odd and an empty tensor."""
    generator = torch.Generator().manual_seed(seed)
    shapes = (5, 3), (37,), (0, 2)
    return [torch.randint(-99, 99, shape, generator=generator).t() / 64 for shape in shapes]


def weights(dtype):
    return [nn.Parameter(each.to(dtype)) for each in draw(0)]


def train(optimizer, seeds=range(1, 6), name="grad"):
    parameters = optimizer.param_groups[0]["params"]
    for seed in seeds:
        for parameter, gradient in zip(parameters, draw(seed), strict=True):
            setattr(parameter, name, gradient.to(parameter.dtype))
        optimizer.step()
    return flat(parameters)


def flat(tensors):
    return torch.cat([each.detach().flatten().float() for each in tensors])


@pytest.mark.parametrize("options", [{}, MASTERS, {"capturable": True}, {"adam_w_mode": False}])
@pytest.mark.parametrize("contiguous", [False, True])
def test_adam_follows_torch(options, contiguous):
    oracle = torch.optim.AdamW if options.get("adam_w_mode", True) else torch.optim.Adam
    kept = slice(1 if contiguous else 0, None)
    ours, theirs = weights(torch.float32), weights(torch.float64)
    both = FusedAdam(ours[kept], **ADAM, **options), oracle(theirs[kept], **ADAM)
    for seed in range(1, 6):
        for mine, other, gradient in zip(ours, theirs, draw(seed), strict=True):
            mine.grad, other.grad = gradient, gradient.double()
        for optimizer in both:
            optimizer.step()
    assert_close(flat(ours), flat(theirs))
    assert both[0].param_groups[0]["step"] == 5


def test_adam_without_the_correction_of_bias():
    weight = nn.Parameter(torch.ones(1))
    weight.grad = torch.tensor([-2.0])
    FusedAdam([weight], lr=1.0, betas=(0.9, 0.75), eps=0.0, bias_correction=False).step()
    assert weight.item() == pytest.approx(1 + 0.2 / 1.0)


@pytest.mark.parametrize("remainders", [False, True])
def test_master_weights_keep_what_bfloat16_drops(remainders):
    expected = train(torch.optim.AdamW(weights(torch.float64), **ADAM))
    options = {"store_param_remainders": remainders, "use_decoupled_grad": True}
    optimizer = FusedAdam(parameters := weights(torch.bfloat16), **ADAM, **MASTERS, **options)
    rounded = train(optimizer, name="decoupled_grad")
    masters = flat(optimizer.get_unscaled_state(each, "master_param") for each in parameters)
    if remainders:
        masters = (rounded.view(torch.int32) + masters.int()).view(torch.float32)
    assert_close(masters, expected)
    assert_close(rounded, expected.bfloat16().float())
    optimizer.zero_grad()
    assert parameters[0].decoupled_grad is None


@pytest.mark.parametrize(
    ("dtype", "step"), [(torch.float16, 2**-11), (torch.bfloat16, 2**-8), (torch.uint8, 2**-4)]
)
def test_narrow_moments_hold_values_of_any_size(dtype, step):
    optimizer = FusedAdam(parameters := weights(torch.float32), exp_avg_dtype=dtype)
    for size in (0, 1e-20, 1e20):
        optimizer.set_scaled_state(parameters[1], "exp_avg", values := draw(1)[1] * size)
        assert optimizer.state[parameters[1]]["exp_avg"].dtype == dtype
        read = optimizer.get_unscaled_state(parameters[1], "exp_avg")
        assert_close(read, values, rtol=step, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        MASTERS | {"store_param_remainders": True},
        MASTERS | {"master_weight_dtype": torch.float16, "exp_avg_dtype": torch.uint8},
        {"exp_avg_sq_dtype": torch.bfloat16},
    ],
)
def test_a_checkpoint_or_a_copy_goes_on_alike(options):
    optimizer = FusedAdam(parameters := weights(torch.bfloat16), **ADAM, **options)
    train(optimizer)
    loaded, copied = FusedAdam(copy.deepcopy(parameters), **options), copy.deepcopy(optimizer)
    loaded.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    expected = train(optimizer, [7, 8])
    assert torch.equal(train(loaded, [7, 8]), expected)
    assert torch.equal(train(copied, [7, 8]), expected)


@pytest.mark.parametrize(
    "options", [{}, {"momentum": 0.9, "dampening": 0.3}, {"momentum": 0.5, "nesterov": True}]
)
def test_sgd_follows_torch(options):
    options = options | {"lr": 0.1, "weight_decay": 0.2}
    expected = train(torch.optim.SGD(weights(torch.float64), **options))
    assert_close(train(FusedSGD(weights(torch.float32), **options)), expected)


def test_sgd_can_keep_the_decay_out_of_the_momentum():
    weight = nn.Parameter(torch.tensor([2.0]))
    optimizer = FusedSGD([weight], 1.0, 0.5, weight_decay=0.5, wd_after_momentum=True)
    for expected in (2 - (4 + 1), -3 - (6 - 1.5)):
        weight.grad = torch.tensor([4.0])
        optimizer.step()
        assert weight.item() == expected


def test_norms_are_right_over_long_tensors_and_flag_an_overflow():
    flag, tensors = torch.zeros(1, dtype=torch.int32), [*draw(0), torch.full([3_000_001], 0.1)]
    tensors[0] = tensors[0].bfloat16()
    expected = torch.stack([each.double().norm() for each in tensors]).float()
    total, norms = multi_tensor_applier(optimizers.multi_tensor_l2norm, flag, [tensors], True)
    assert_close((total, norms), (expected.norm()[None], expected), rtol=1e-4, atol=0)
    halve = optimizers.multi_tensor_unscale_l2norm, flag, [tensors], torch.tensor([0.5])
    assert_close(multi_tensor_applier(*halve), (total / 2, norms[:0]))
    assert not flag
    multi_tensor_applier(optimizers.multi_tensor_l2norm, flag, [[torch.tensor([torch.inf])]])
    assert flag


def test_scaling_rounds_once_and_flags_an_overflow():
    flag, sources = torch.zeros(1, dtype=torch.int32), [1e5 * each for each in draw(0)]
    targets, expected = [each.half() for each in draw(1)], 1e-3 * flat(sources)
    multi_tensor_applier(optimizers.multi_tensor_scale, flag, [sources, targets], 1e-3)
    assert torch.equal(flat(targets), expected.half().float())
    scale = torch.tensor([1e-3])
    multi_tensor_applier(optimizers.multi_tensor_scale_tensor, flag, [sources, sources], scale)
    assert torch.equal(flat(sources), expected)
    assert not flag
    sources[1][3] = torch.nan
    multi_tensor_applier(optimizers.multi_tensor_scale, flag, [sources, targets], 1.0)
    assert flag


def test_bad_input_is_named():
    flag, scale = torch.zeros(1), optimizers.multi_tensor_scale
    with pytest.raises(RuntimeError, match="one length"):
        multi_tensor_applier(scale, flag, [draw(0), []], 1.0)
    with pytest.raises(ValueError, match="one shape"):
        multi_tensor_applier(scale, flag, [draw(0), draw(0)[::-1]], 1.0)
    with pytest.raises(RuntimeError, match="exp_avg_dtype"):
        FusedAdam(weights(torch.float32), exp_avg_dtype=torch.int8)
    with pytest.raises(RuntimeError, match="float64"):
        train(FusedAdam(weights(torch.float64)))
