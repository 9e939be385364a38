"""Lets mmdeploy export under a torch that is newer than it is."""

import sys
from typing import Any

from compat._base.torch_private import restore_onnx_cast_to_long

_EXPORT = "torch.onnx.export"


def keep_the_exporter_it_knows() -> None:
    """Have mmdeploy, which is imported, use `dynamo=False`, as torch did by default before 2.9.

    This is one more of mmdeploy's own rewrites, so it holds only while mmdeploy is exporting.
    """
    rewriter = sys.modules["mmdeploy.core"].FUNCTION_REWRITER

    def export(*args: Any, **kwargs: Any) -> Any:
        restore_onnx_cast_to_long()
        return rewriter.get_context(_EXPORT).origin_func(*args, **{"dynamo": False} | kwargs)

    rewriter.register_rewriter(_EXPORT)(export)
