"""What `dynamo=False` gets wrong in a model's own code gives a warning, and the rest gives none."""

import io
import warnings

import onnx
import pytest
import torch

import compat.transformer_engine.pytorch as te

from .exporting import Calls, as_a_function, in_onnxruntime


def to_a_slice(x):
    x[:, 0] = 3
    x[:, 1:] += 1
    x[:, 2].mul_(2)
    return x


def through_an_earlier_slice(x):
    """mmdet3d's legacy `PillarFeatureNet` does this."""
    centres = x[:, :2]
    centres[:, 0] = centres[:, 0] - 1
    return x * 2


def through_a_view(x):
    x.view(-1)[0] = 7
    return x


def under_a_view(x):
    first = x[:, 0]
    x += 1
    return first * 2


def to_a_view_whose_base_is_dropped(x):
    flat = x.view(-1)
    flat += 1
    return flat * x.shape[0]


def outcome_of(function):
    """Return whether the graph is wrong, and the warnings of its export."""
    norm, x, file = te.RMSNorm(4), torch.randn(2, 4), io.BytesIO()
    model = Calls(lambda x: function(norm(x)), norm).eval()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.onnx.export(model, (x,), file, input_names=["input_0"], dynamo=False)
    found, *_ = in_onnxruntime(onnx.load_from_string(file.getvalue()))(x)
    expected, *_ = model(x)
    is_right = found.shape == expected.shape and torch.allclose(found, expected, atol=1e-5)
    return not is_right, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("write", "is_lost"),
    [
        (to_a_slice, False),
        (to_a_view_whose_base_is_dropped, False),
        (through_an_earlier_slice, True),
        (through_a_view, True),
        (under_a_view, True),
        (as_a_function(lambda x: to_a_slice(x * 2)), True),
        (as_a_function(lambda x: (x * 2).relu_()), False),
    ],
)
def test_a_warning_names_the_line_of_a_lost_write(write, is_lost):
    is_wrong, said = outcome_of(write)
    assert is_wrong == (f"slice at {__file__}:" in said) == is_lost


@pytest.mark.parametrize("step", [1, -1])
def test_a_warning_names_a_function_whose_results_are_swapped(step):
    is_wrong, said = outcome_of(as_a_function(lambda x: (x.sum(1), x.sin())[::step]))
    assert is_wrong == ("swaps the results of the autograd function Entry" in said) == (step < 0)
