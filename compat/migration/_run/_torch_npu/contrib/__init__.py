"""The package of `transfer_to_npu`."""
