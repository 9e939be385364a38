"""mmcv's own deformable attention, to compare with."""

from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from compat._bench.workloads import Unavailable, optional


@cache
def mmcv_attention() -> ModuleType:
    """Load mmcv's module of deformable attention, or raise `Unavailable`.

    Its CPU path is plain torch, so mmcv-lite has it, though `mmcv.ops` cannot be imported.
    """
    path = Path(optional("mmcv").__path__[0], "ops", "multi_scale_deform_attn.py")
    spec = spec_from_file_location("mmcv.ops._attention_peer", path)
    if spec is None or spec.loader is None or not path.exists():
        raise Unavailable("this mmcv has no deformable attention")
    module = module_from_spec(spec)
    registry = optional("mmengine.registry").MODELS
    with (
        patch.object(optional("mmcv.utils.ext_loader"), "load_ext"),
        patch.object(registry, "register_module", lambda: lambda cls: cls),
    ):
        spec.loader.exec_module(module)
    return module
