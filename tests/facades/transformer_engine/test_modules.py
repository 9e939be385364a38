"""The top-level modules, and the names around them."""

import copy
import importlib
import inspect
import pickle
import pkgutil
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common import recipe
from compat.transformer_engine.pytorch import _original

PATHS = {
    "common.recipe": "Format Recipe DelayedScaling Float8CurrentScaling MXFP8BlockScaling",
    "pytorch": "RotaryPositionEmbedding autocast fp8_autocast get_default_recipe is_fp8_available",
    "pytorch.ops.basic": "BasicLinear Bias RMSNorm LayerNorm SwiGLU GLU",
    "pytorch.ops.basic.basic_linear": "BasicLinear",
    "pytorch.quantization": "FP8GlobalStateManager autocast fp8_autocast is_mxfp8_available",
    "pytorch.fp8": "FP8GlobalStateManager autocast fp8_autocast is_fp8_available",
    # Megatron imports these with no fallback.
    "pytorch.distributed": "activation_recompute_forward checkpoint",
    "pytorch.router": "fused_moe_aux_loss fused_topk_with_score_function",
    "pytorch.tensor": "QuantizedTensor",
    "pytorch.tensor.float8_tensor": "Float8Tensor",
    "pytorch.attention": "RotaryPositionEmbedding apply_rotary_pos_emb",
}


def randomised(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module


def shapes(module):
    return {name: list(value.shape) for name, value in module.state_dict().items()}


@pytest.mark.parametrize("path", PATHS)
def test_import_paths(path):
    module = importlib.import_module(f"compat.transformer_engine.{path}")
    assert all(callable(getattr(module, name)) for name in PATHS[path].split())


def test_a_cpu_has_fp8_and_no_npu():
    assert (te.is_fp8_available(), te.is_mxfp8_available(return_reason=True)) == (True, (True, ""))
    assert te.utils.get_npu_version() is te.constants.NPUVersion.NONE
    assert te.utils.check_npu_version() is False


def test_state_dicts():
    extra = {"_extra_state": [0]}
    assert shapes(te.Linear(3, 5)) == {"weight": [5, 3], "bias": [5]} | extra
    assert shapes(te.LayerNorm(hidden_size=3)) == {"weight": [3], "bias": [3]} | extra
    lean = te.LayerNormLinear(
        3, 6, bias=False, normalization="RMSNorm", parameters_split=("q", "k_")
    )
    assert (
        shapes(lean) == {"layer_norm_weight": [3], "q_weight": [3, 3], "k_weight": [3, 3]} | extra
    )
    assert (lean.layer_norm_bias, lean.q_bias.numel()) == (None, 0)
    assert shapes(te.LayerNormMLP(3, 5, activation="geglu")) == extra | {
        "layer_norm_weight": [3],
        "layer_norm_bias": [3],
        "fc1_weight": [10, 3],
        "fc1_bias": [10],
        "fc2_weight": [3, 5],
        "fc2_bias": [3],
    }


def test_first_weights_and_their_generator():
    assert te.Linear(200, 200).weight.std().item() == pytest.approx(0.023, rel=0.02)
    forks = []

    @contextmanager
    def fork(*name):
        forks.append(name)
        yield

    tracked = {"get_rng_state_tracker": lambda: SimpleNamespace(fork=fork)}
    layer = te.Linear(2, 2, rng_tracker_name="tp", init_method=lambda w: w.fill_(7), **tracked)
    assert (layer.weight.unique().tolist(), layer.bias.tolist(), forks) == ([7], [0, 0], [("tp",)])
    deferred = te.LayerNormMLP(2, 2, device="meta", zero_centered_gamma=True)
    deferred.reset_parameters()
    assert (deferred.layer_norm_weight.tolist(), deferred.fc2_weight.partition_dim) == ([0, 0], 1)


@pytest.mark.parametrize("extra", [{}, {"_extra_state": None}])
def test_a_torch_checkpoint_loads_strictly(extra):
    theirs, ours, x = torch.nn.Linear(3, 5), te.Linear(3, 5), torch.randn(2, 3)
    ours.load_state_dict(theirs.state_dict() | extra)
    assert_close(ours(x), theirs(x))
    with pytest.raises(RuntimeError, match=r'Missing key\(s\) in state_dict: "bias"\.'):
        ours.load_state_dict({"weight": theirs.weight})


def test_layer_norm_linear_returns_what_is_asked_for(backend):
    options = {"return_bias": True, "return_layernorm_output": True, "zero_centered_gamma": True}
    layer = randomised(te.LayerNormLinear(7, 5, 0.1, parameters_split={"a": 1, "b": 4}, **options))
    x = torch.randn(3, 2, 7)
    normed = F.layer_norm(x, [7], 1 + layer.layer_norm_weight, layer.layer_norm_bias, 0.1)
    product = normed @ torch.cat([layer.a_weight, layer.b_weight]).T
    assert_close(layer(x), (product, torch.cat([layer.a_bias, layer.b_bias]), normed))


def test_layer_norm_mlp(backend, compare):
    layer = te.LayerNormMLP(7, 5, normalization="RMSNorm", activation="swiglu", ub_overlap_ag=True)
    randomised(layer)

    def formula(x, gamma, w1, b1, w2, b2):
        a, b = F.linear(F.rms_norm(x, [7], gamma, 1e-5), w1, b1).chunk(2, -1)
        return F.linear(F.silu(a) * b, w2, b2)

    x = torch.randn(3, 2, 7, requires_grad=True)
    compare(lambda x, *_: layer(x), formula, x, *layer.parameters())
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(other(x), layer(x))
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x), layer(x))


def test_the_first_microbatch_overwrites_main_grad():
    layer = te.Linear(2, 1, fuse_wgrad_accumulation=True)
    layer.weight.main_grad, layer.weight.grad_added_to_main_grad = torch.full((1, 2), 9.0), False
    for first in (True, False):
        layer(torch.tensor([[1.0, -2]]), is_first_microbatch=first).sum().backward()
    assert (layer.weight.main_grad.tolist(), layer.bias.grad.tolist()) == ([[2, -4]], [2])
    assert layer.weight.grad_added_to_main_grad


def test_a_class_that_we_lack_is_subclassed_and_refused_by_name():
    from compat.transformer_engine.pytorch.attention import FusedMLAQUpProjRopeQuant

    class Attention(FusedMLAQUpProjRopeQuant):
        def __init__(self, config):
            super().__init__(config.heads)

    assert te.FusedMLAQUpProjRopeQuant is FusedMLAQUpProjRopeQuant
    with pytest.raises(NotImplementedError, match="FusedMLAQUpProjRopeQuant"):
        Attention(None)
    assert not hasattr(te, "NoSuchLayer")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: te.Linear(2, 2)(torch.ones(2), fp8_output=True),
            NotImplementedError,
            "fp8_output",
        ),
        (
            lambda: te.LayerNormMLP(2, 2, activation_params={"limit": 7}),
            NotImplementedError,
            "params",
        ),
        (lambda: te.fp8_model_init(), NotImplementedError, "quantized_model_init"),
        (lambda: recipe.NVFP4BlockScaling(), NotImplementedError, "NVFP4BlockScaling"),
        (lambda: recipe.DelayedScaling(fp8_dpa=True), NotImplementedError, "fp8_dpa"),
        (lambda: te.autocast(recipe=recipe.Recipe()), NotImplementedError, "recipe"),
        (lambda: recipe.Float8CurrentScaling(False, recipe.Format.E5M2), ValueError, "fp8_format"),
        (lambda: recipe.MXFP8BlockScaling(scale_rounding="even"), ValueError, "scale_rounding"),
        (lambda: recipe.DelayedScaling(amax_history_len=0), ValueError, "amax_history_len"),
        (lambda: te.LayerNormMLP(2, 2, activation="tanh"), ValueError, "activation"),
        (lambda: te.LayerNormLinear(2, 2, normalization="Batch"), ValueError, "normalization"),
        (lambda: te.Linear(2, 5, parameters_split=("a", "b")), ValueError, "parameters_split"),
        (lambda: te.Linear(2, 5, tp_size=2, parallel_mode="column"), ValueError, "out_features"),
        (
            lambda: te.Linear(2, 2, tp_size=2, parallel_mode="row")(torch.ones(1)),
            RuntimeError,
            "set_tensor_parallel_group",
        ),
    ],
)
def test_what_cannot_be_done_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("cls", [te.LayerNormLinear, te.LayerNormMLP])
def test_resetting_the_norm_leaves_the_other_parameters(cls):
    layer = randomised(cls(3, 5))
    expected = copy.deepcopy(layer.state_dict())
    expected |= {"layer_norm_weight": torch.ones(3), "layer_norm_bias": torch.zeros(3)}
    layer.reset_layer_norm_parameters()
    assert_close(layer.state_dict(), expected)


def test_the_older_names_that_reset_a_norm():
    layer_norm, rms_norm = randomised(te.LayerNorm(3)), randomised(te.RMSNorm(3))
    layer_norm.reset_layer_norm_parameters()
    rms_norm.reset_rms_norm_parameters()
    assert layer_norm.weight.tolist() == rms_norm.weight.tolist() == [1, 1, 1]


def test_what_is_not_offered_says_so():
    manager = te.quantization.FP8GlobalStateManager
    assert manager.is_nvfp4_available() == te.is_nvfp4_available(return_reason=True)
    assert not manager.with_high_precision_init_val()
    with pytest.raises(NotImplementedError, match="_graph"):
        te.fp8_autocast(_graph=True)


def test_the_missing_grouped_op_is_not_taken_for_the_layer():
    with pytest.raises(NotImplementedError, match=r"ops\.GroupedLinear; in Megatron, leave out"):
        te.ops.GroupedLinear(2, 4, 4)


def test_each_placeholder_is_documented_as_one_and_listed_by_its_module():
    modules = [recipe, te]
    for found in pkgutil.walk_packages(te.__path__, f"{te.__name__}."):
        modules.append(importlib.import_module(found.name))
    for module in filter(lambda module: "__getattr__" in vars(module), modules):
        lookup = inspect.getclosurevars(module.__getattr__).nonlocals
        listing = importlib.import_module(lookup["module"]).__doc__
        for name in lookup["known"]:
            assert f"`{name}`, which compat does not offer" in getattr(module, name).__doc__
            assert f"`{name.removesuffix('Storage')}`" in listing


@pytest.mark.parametrize(
    ("device", "installed", "count"), [("cuda", True, 1), ("cuda", False, 0), ("cpu", True, 0)]
)
def test_a_gpu_that_has_the_original_is_told_once(monkeypatch, tmp_path, device, installed, count):
    if installed:
        (tmp_path / "transformer_engine").mkdir()
        (tmp_path / "transformer_engine/__init__.py").write_text("raise ImportError")
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    monkeypatch.setattr(_original, "best_device", lambda: torch.device(device))
    _original.warn_once_of_the_original.cache_clear()
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        te.RMSNorm(2)  # It has the original's kernel.
        assert not heard
        te.Linear(2, 2), te.ops.Linear(2, 2)
    assert ["may be slower" in str(each.message) for each in heard] == [True] * count
