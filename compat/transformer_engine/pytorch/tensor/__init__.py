from compat.transformer_engine._missing import missing_names

__getattr__ = missing_names(__name__, "Float8Tensor MXFP8Tensor QuantizedTensor")
