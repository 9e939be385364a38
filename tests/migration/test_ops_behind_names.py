"""The manifests' ops, against those that `compat.trace()` sees when each name is really called."""

import inspect
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module

import pytest
import torch
from torch import nn

import compat
from compat._ops import all_ops
from compat._shared.function import Function
from compat.dispatch import backends
from compat.migration._catalogue import served_modules
from compat.migration._catalogue._facades import offered_names
from compat.migration._libraries import manifests

from ..models.training.catalogue import EXAMPLES
from .calls import FUNCTIONS, LAYERS, SCRIPTS

pytestmark = [
    pytest.mark.oracle("mmcv"),
    pytest.mark.skipif(compat.device().type != "cpu", reason="the calls' tensors are on the CPU"),
]
# They run whichever layers they are given.
CONTAINERS = ("SparseSequential", "Sequential", "ConcatTable")
# The functions that are not called here. They do their work in plain torch, or have none.
WITHOUT_OPS = """
    patch_mmcv_version
    grid_cluster neighbor_sampler
    *_img_point *_output_size *_ub *_model_init assign_name_* backward bilinear_grid_sample
    box2corners calc_square_dist check* conv2d conv_transpose2d denormalize from_numpy
    gather_features_by_pc_voxel_id generate_grid get_compil* get_default_* get_npu_version
    get_sampler_cls get_shape_from_feature_map is_* no_weight_gradients normalize point_sample
    AttentionOp index_*first_axis* pad_input unpad_input* cross_entropy_loss fused_*_func
    flash_attn_combine index_select_cat merge_attentions rotate_half scaled_index_add swiglu unbind
    multi_tensor_* get_cpu_offload_context ?et_all_rng_states in_fp8_* activation_recompute_forward
    forward get_batch_per_block wgrad_gemm_accum_fp16
    get_align_size_for_quantization mark_qb_bin_bounds_validated
    get_dummy_wgrad joined scatter_nd sparse_add* split_features vector_pool_grad_wrapper
    *indice_* *implicit_gemm* expand_nd global_pool_rearrange maximum_value_int_ pillar_scatter
    parallel_cross_entropy *_for_cp *_cp_rank *thd_*_indices *onnx_export*
    spconv_save_debug_data torch_tensor_to_tv Sparse*Function SubMConvFunction
"""


def offered(library):
    """Each class and function of a library by its dotted name. A `Function` is its op."""
    for module, facade in served_modules(library):
        for name in offered_names(facade):
            value = getattr(import_module(facade), name)
            if isinstance(value, type) and not issubclass(value, nn.Module):
                value = getattr(value, "apply", value)
            if isinstance(getattr(value, "__self__", None), type(Function)):
                value = inspect.getclosurevars(value).nonlocals["op"]
            if callable(value):
                yield f"{module}.{name}", value


def ops_run_by(action):
    with compat.trace() as trace:
        action()
    return {call.op for call in trace.calls}


def call_and_differentiate(function, arguments):
    results = torch.utils._pytree.tree_leaves(function(*arguments))
    for result in results:
        if isinstance(result, torch.Tensor) and result.requires_grad:
            result.sum().backward(retain_graph=True)


def trace_layers(example, seen):
    """Adds the ops of a training step to the layer's class, and each part's to the part's."""
    module, starts = example.module(), {}

    def leave(part, inputs, outputs):
        seen[type(part)] |= {call.op for call in trace.calls[starts[part] :]}

    for part in module.modules():
        part.register_forward_pre_hook(lambda part, _: starts.update({part: len(trace.calls)}))
        part.register_forward_hook(leave)
    with compat.trace() as trace:
        example.step(module, example.draw())
    if type(module) is not compat.transformer_engine.pytorch.RotaryPositionEmbedding:
        # That one's example also calls a function on its output.
        seen[type(module)] |= {call.op for call in trace.calls}


@pytest.fixture(scope="module")
def traced_layers():
    seen = defaultdict(set)
    for example in [*EXAMPLES.values(), *LAYERS]:
        trace_layers(example, seen)
    for layer, ops in list(seen.items()):
        if layer.__name__ in CONTAINERS:
            ops.clear()
    for layer, ops in list(seen.items()):
        # A base class that does the work can run whatever its subclasses do.
        for base in layer.__mro__[1:]:
            shares_forward = getattr(base, "forward", None) is layer.forward
            if shares_forward and not base.__name__.endswith(("Module", "Operation")):
                seen[base] |= ops
    return seen


@pytest.fixture
def with_a_stacked_search(add_backend):
    """As on a GPU. With only the reference for that op, the samples are searched one by one."""
    kernel = backends()["reference"].kernels["stacked_ball_query"]
    add_backend("stacked").kernel("stacked_ball_query")(kernel.run)


@pytest.mark.usefixtures("with_a_stacked_search")
@pytest.mark.parametrize("library", manifests().values(), ids=manifests())
def test_each_name_runs_exactly_the_ops_that_its_manifest_gives(library, traced_layers):
    names, seen = dict(offered(library)), defaultdict(set)
    for dotted, value in names.items():
        name = dotted.rpartition(".")[2]
        calls, with_module = FUNCTIONS.get(library.name, {}), ".".join(dotted.split(".")[-2:])
        for arguments in calls.get(with_module) or calls.get(name, ()):
            seen[value] |= ops_run_by(partial(call_and_differentiate, value, arguments))
        if script := SCRIPTS.get(library.name, {}).get(name):
            seen[value] |= ops_run_by(partial(script, value))
    wrong = []
    for name, value in names.items():
        traced = sorted(seen.get(value) or traced_layers.get(value, ()))
        if traced != library.ops_behind(name):
            wrong.append(f"{name} runs {traced}, but the manifest has {library.ops_behind(name)}")
    assert not wrong, "\n".join(wrong)

    # The training catalogue's own test holds that it has every layer.
    uncalled = {
        name.rpartition(".")[2]
        for name, value in names.items()
        if not isinstance(value, type) and value not in seen and ".patcher." not in name
    }
    excused = {name for name in uncalled for each in WITHOUT_OPS.split() if fnmatchcase(name, each)}
    assert uncalled == excused, "give these a call in calls.py"


@pytest.mark.parametrize("library", manifests().values(), ids=manifests())
def test_a_manifest_has_only_real_ops_and_patterns_that_match(library):
    assert {*library.ops, *library.early_ops} <= all_ops().keys()
    names = dict(offered(library))
    patterns = {each for patterns in library.ops.values() for each in patterns.split()}
    for pattern in patterns:
        assert any(fnmatchcase(f".{name}", f"*.{pattern}") for name in names), pattern
