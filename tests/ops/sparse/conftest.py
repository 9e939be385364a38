from ...facades.spconv.conftest import cloud

__all__ = ["cloud"]
