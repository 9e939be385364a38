"""What the facade of mx_driving leaves out or changes on purpose. Each line is a pattern."""

LEFT_OUT = {
    "These resize images with torchvision, and none of the vendor's ports uses them.": [
        "mx_driving.dataset.*BalancedRandomResize",
        "mx_driving.dataset.*balanced_resize",
    ],
    "These measure or question an NPU.": [
        "mx_driving.get_chip_info",
        "mx_driving.patcher.precision_debugger*",
        "mx_driving.tools*",
    ],
}

_LEGACY_PATCHES = """
    batch_matmul dc ddp index mdc msda numpy_type nuscenes_dataset nuscenes_metric optimizer_hooks
    optimizer_wrapper pseudo_sampler resnet_add_relu resnet_fp16 resnet_maxpool scatter spconv3d
    stream
"""

DIFFERENCES = {
    "The source does not show that these can be called: they are made by a call, or compiled.": [
        f"{name} is a function on one side"
        for name in [*_LEGACY_PATCHES.split(), "diff_iou_rotated_2d", "npu_rotated_*"]
    ],
    "Theirs is there too, through the module's `__getattr__`.": [
        "mx_driving.patcher.patcher.PatcherBuilder is only ours"
    ],
    "Ours is an attribute of each patch, and not a property.": ["*Patch.name is only theirs"],
    "These are the NPU's replacements, which the vendor's groups hold as methods.": [
        f"{name} is only theirs"
        for name in [
            "*.precheck",
            "DDP.ddp_forward",
            "FlashAttention*.flash_attn_*func",
            "Qwen3RMSNorm.forward",
            "Qwen3RoPE.apply_rotary_pos_emb",
            "Stream.scatter_forward",
        ]
    ],
    "The precision debugger is left out.": ["Patcher.precision_debugger is only theirs"],
    "Their `forward` takes keywords for the patcher's sake, and ignores them.": [
        "MultiScaleDeformableAttnFunction.apply(?*kwargs) is only theirs",
        "multi_scale_deformable_attn(?*kwargs) is only theirs",
    ],
    "Theirs writes a custom ONNX operator, and ours exports in standard ones without it.": [
        "MultiScaleDeformableAttnFunction.symbolic is only theirs"
    ],
    "Theirs is iterated through `__getitem__`, to the same effect.": [
        "ModuleSequence.__iter__ is only ours"
    ],
}
