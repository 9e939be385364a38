"""Stands for torch_npu's module, and does nothing, since `compat run` has chosen the device."""
