from ...ops.transformer.conftest import compare, dtype

__all__ = ["compare", "dtype"]
