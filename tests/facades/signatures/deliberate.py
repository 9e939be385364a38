"""The differences from the originals' signatures that are meant, under their reasons."""


def only(side, owner, names):
    return [f"{owner}.{name} is only {side}" for name in names.split()]


def parameters_only(side, function, names):
    return [f"{function}({name}) is only {side}" for name in names.split()]


WRAPPERS = ("Conv2d", "ConvTranspose2d", "Linear", "MaxPool2d")

MMCV = {
    "These deprecated wrappers are torch's own layers here, with torch's name for the input.": [
        *[f"{name}.__init__ takes anything" for name in WRAPPERS],
        *[f"{name}.forward(input) is only ours" for name in WRAPPERS],
        *[f"{name}.forward(x) is only theirs" for name in WRAPPERS],
        "ConvTranspose2d.forward(output_size) is only ours",
    ],
    "They inherit `nn.Module.__init__`, which refuses every argument too.": [
        f"{name}.__init__ takes anything" for name in ("DFPSSampler", "FFPSSampler", "FSSampler")
    ],
    "`apply` has the defaults that mmcv's function or layer passes to it.": [
        "FusedBiasLeakyReLUFunction.apply(negative_slope) defaults to 0.2, not nothing",
        "FusedBiasLeakyReLUFunction.apply(scale) defaults to 1.4142135623730951, not nothing",
        "MultiScaleDeformableAttnFunction.apply(im2col_step) defaults to 64, not nothing",
        "RotatedFeatureAlignFunction.apply(points) defaults to 1, not nothing",
        "RotatedFeatureAlignFunction.apply(spatial_scale) defaults to 0.125, not nothing",
    ],
    "A default that cannot be changed in place is not shared by accident.": [
        "PointsSampler.__init__(fps_mod_list) defaults to ('D-FPS',), not ['D-FPS']",
        "PointsSampler.__init__(fps_sample_range_list) defaults to (-1,), not [-1]",
    ],
    "mmcv's is iterated through `__getitem__`, to the same effect.": [
        "ModuleSequence.__iter__ is only ours"
    ],
    "It is mx_driving's last parameter, and a release has promised it here too.": [
        "SparseConvolution.__init__(mode) is only ours"
    ],
    "mmcv has the same attribute, which it sets in `__init__`.": [
        "SyncBatchNorm.group_size is only ours"
    ],
}

BASE = "TransformerEngineBaseModule"
MODULES = ("Linear", "LayerNormLinear", "LayerNormMLP")
OPS = "AllGather AllReduce BasicLinear Bias L2Normalization LayerNorm RMSNorm ReduceScatter SwiGLU"
PYTORCH = "transformer_engine.pytorch"

TRANSFORMER_ENGINE = {
    "Ascend's port has it.": [
        *only("ours", PYTORCH, "constants.NPUVersion utils.check_npu_version"),
        *only("ours", PYTORCH, "utils.get_npu_version"),
    ],
    "Each expert keeps its own parameter, which is marked for tensor parallelism as it is made.": [
        *only("theirs", "GroupedLinear", "make_grouped_weights set_tensor_parallel_attributes")
    ],
    "The original's is an enum of its compiled module.": [
        "RoutingMapFormat is a class on one side"
    ],
    "The older path has all of the newer one's names.": [
        f"{PYTORCH}.fp8.get_align_size_for_quantization is only ours"
    ],
    "It chooses between NVIDIA's rounding and Ascend's.": [
        "MXFP8BlockScaling.__init__(scale_rounding) is only ours"
    ],
    "Megatron still passes these options of release 1.": parameters_only(
        "ours", "DelayedScaling.__init__", "interval override_linear_precision"
    ),
    "A release has promised this second path, beside the original's.": [
        *only("ours", PYTORCH, "attention.apply_rotary_pos_emb ops.basic.activation.SwiGLU"),
        *only(
            "ours",
            f"{PYTORCH}.fp8",
            "autocast get_default_recipe is_fp8_available is_fp8_block_scaling_available "
            "is_mxfp8_available is_nvfp4_available quantized_model_init",
        ),
    ],
    "The original takes the same keywords out of its `**kwargs`.": parameters_only(
        "ours",
        "checkpoint",
        "distribute_saved_activations get_rng_state_tracker tp_group use_reentrant",
    ),
    "The original takes their values or their code from its compiled module.": [
        "DType has other members",
        *[
            f"multi_tensor_{name} is a function on one side"
            for name in ("l2norm", "scale", "scale_tensor", "unscale_l2norm")
        ],
    ],
    "Megatron leaves it out.": [
        "FusedAdam.initialize_state(store_param_remainders) defaults to None, not nothing"
    ],
    "It is torch's `required`, whose value the test does not read.": [
        "FusedSGD.__init__(lr) defaults to ..., not required"
    ],
    "Both make a context manager that is also a decorator.": [
        "activation_recompute_forward is a class on one side"
    ],
    "It ignores its arguments, since there are no user buffers.": ["initialize_ub takes anything"],
    "The original registers them as parameters; here they are properties.": only(
        "ours", "Linear", "bias weight"
    ),
    "The original sets it in `__init__`; here it is a property.": only(
        "ours", BASE, "param_init_meta"
    ),
    "These are torch's own methods, which take every call that the original passes on to them.": [
        *parameters_only("ours", "Linear.state_dict", "*args destination keep_vars"),
        "Linear.state_dict(**kwargs) is only theirs",
    ],
    "It is an `nn.Sequential`, and keeps torch's names for what is passed by place.": [
        *parameters_only("ours", "Sequential.extend", "sequential"),
        *parameters_only("theirs", "Sequential.extend", "modules"),
        *parameters_only("ours", "Sequential.insert", "index"),
        *parameters_only("theirs", "Sequential.insert", "idx"),
        *parameters_only("ours", "Sequential.pop", "key"),
        *parameters_only("theirs", "Sequential.pop", "idx"),
    ],
    "Only ops that are not offered take further inputs or keywords.": parameters_only(
        "theirs", "Sequential.forward", "*args op_kwargs"
    ),
    "The base classes serve `isinstance`. Only compat builds them, and its ops have a `forward`.": [
        *parameters_only("theirs", "BasicOperation.forward", "input *args **kwargs"),
        *parameters_only("theirs", "FusedOperation.forward", "input *args basic_op_kwargs"),
        "BasicOperation.__init__(matmuls) is only ours",
        "BasicOperation.reset_parameters is only ours",
        *parameters_only(
            "ours",
            f"{BASE}.__init__",
            "matmuls bias delay_wgrad_compute device fuse_wgrad_accumulation get_rng_state_tracker "
            "params_dtype return_bias rng_tracker_name sequence_parallel tp_group tp_size",
        ),
        f"{BASE}.__init__(name) defaults to nothing, not None",
        f"{BASE}.__init__(name) is keyword-only, not positional or keyword",
        f"{BASE}.forward(*args) is only ours",
    ],
    "The original's fuser calls these. Here an op is a plain module under autograd.": [
        *[
            line
            for op in [*OPS.split(), "BasicOperation", "_ActivationOperation"]
            for line in only("theirs", op, "op_forward op_backward")
        ],
        *[
            f"{op}.pre_first_fuser_forward is only theirs"
            for op in ("BasicLinear", "Bias", "LayerNorm", "RMSNorm")
        ],
        *only("theirs", "BasicLinear", "pre_fuser_forward"),
        *only("theirs", "BasicOperation", "fuser_backward fuser_forward is_fused_op"),
        *only("theirs", "BasicOperation", "set_extra_input_channel set_extra_output_channel"),
        *only("theirs", "FusedOperation", "is_fused_op pre_first_fuser_forward pre_fuser_forward"),
        *only("theirs", "FusibleOperation", "fuser_backward fuser_forward is_fused_op"),
        *only("theirs", "FusibleOperation", "pre_first_fuser_forward pre_fuser_forward"),
    ],
    "These handle the original's quantisers and buffers of amaxes, which are not offered.": [
        *[
            line
            for op in ("BasicOperation", "FusedOperation", "FusibleOperation")
            for line in only("theirs", op, "get_grad_output_quantizer get_input_quantizer")
        ],
        *[
            line
            for op in ("BasicLinear", "BasicOperation")
            for line in only("theirs", op, "get_quantizer_roles num_quantizers reset_recipe_state")
        ],
        "BasicOperation.get_quantizer is only theirs",
        *only("theirs", "GroupedLinear", "get_quantizer_roles set_meta_tensor"),
        *only(
            "theirs",
            "DotProductAttention",
            "get_qkv_quantization_capabilities get_quantizer_roles set_meta_tensor",
        ),
        *[
            line
            for module in (*MODULES, BASE)
            for line in only("theirs", module, "get_quantizer_roles set_meta_tensor")
        ],
        *only(
            "theirs",
            BASE,
            "adjust_amax_history_length get_fp8_meta_tensors grad_input_quantizer_role "
            "init_fp8_meta_tensors output_quantizer_role reset_fp8_meta_tensors",
        ),
        f"{BASE}.register_parameter(**kwargs) is only theirs",
        *only(
            "theirs",
            "FP8GlobalStateManager",
            "add_fp8_tensors_to_global_buffer copy_forward_fp8_meta_tensors_for_recompute "
            "get_buffer_info get_fwd_bwd_key get_key_in_buffer get_meta_tensor_key "
            "get_old_fp8_meta_tensors_for_recompute get_unique_autocast_key "
            "reduce_and_update_fp8_tensors reduce_tensor_across_group_op_max "
            "restore_fp8_meta_tensors split_key_in_buffer",
        ),
    ],
    "These are steps of the original's own `autocast`, forward and backward.": [
        *only(
            "theirs",
            "FP8GlobalStateManager",
            "autocast_enter autocast_exit get_autocast_state set_autocast_state "
            "is_first_fp8_module",
        ),
        *only(
            "theirs",
            BASE,
            "end_forward fast_setattr grad_output_preprocess is_fsdp2 module_setattr "
            "prepare_forward prepare_forward_ctx set_activation_dtype "
            "set_nccl_overlap_warning_if_tp",
        ),
        *[
            f"{module}.fast_setattr is only theirs"
            for module in ("LayerNorm", "MultiheadAttention", "RMSNorm", "TransformerLayer")
        ],
    ],
    "Its CUDA graphs, ONNX export and debugger are not offered.": [
        *only(
            "theirs",
            "FP8GlobalStateManager",
            "fp8_graph_capturing get_skip_fp8_weight_update_tensor "
            "set_skip_fp8_weight_update_tensor",
        ),
        *[f"{module}.onnx_forward is only theirs" for module in MODULES],
        "LayerNorm.op_onnx_forward is only theirs",
        "RMSNorm.op_onnx_forward is only theirs",
        *only("theirs", BASE, "is_debug_iter no_debug_features_active"),
    ],
    "The margins only tune a CUDA kernel, and the original has deprecated these names.": [
        *only("theirs", "LayerNorm", "bwd_ln_sm_margin fwd_ln_sm_margin inf_ln_sm_margin"),
        *only("theirs", "RMSNorm", "bwd_rmsnorm_sm_margin fwd_rmsnorm_sm_margin"),
        *only("theirs", "RMSNorm", "inf_rmsnorm_sm_margin"),
    ],
}

XFORMERS = {
    "These classes only name a kernel, and compat picks its own.": [
        *only("theirs", "AttentionOpBase", "not_supported_reasons shape_not_supported_reasons"),
        *only("theirs", "AttentionOpBase", "supports"),
        *only("theirs", "AttentionBwOpBase", "apply not_supported_reasons"),
        *only("theirs", "AttentionFwOpBase", "apply"),
        *only("theirs", "BaseOperator", "is_available"),
        *only("theirs", "BwOp", "apply not_supported_reasons"),
        *only("theirs", "FwOp", "apply apply_bmhk not_supported_reasons"),
    ],
}
