"""The patcher applies a model's own patches, and leaves torch as it is."""

import math
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch

from compat import mx_driving
from compat._base import aliases
from compat.mx_driving import patcher as mx
from compat.mx_driving.patcher import AtomicPatch, Patch, Patcher, PatcherBuilder, PatchStatus
from compat.mx_driving.patcher.patch import with_imports

FILES = {
    "ported/__init__.py": "",
    "ported/head.py": "table, calls, __all__ = {'a': 1}, [], ('table',)\ndouble = lambda x: 2 * x",
    "ported/ops/__init__.py": "from .compiled import kernel",
    "ported/ops/compiled.py": "import some_cuda_extension",
}


@pytest.fixture
def head(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield import_module("ported.head")
    for name in [name for name in sys.modules if name.startswith(("ported", "some_cuda"))]:
        del sys.modules[name]


@pytest.fixture
def provide(monkeypatch):
    def add(name, **contents):
        module = ModuleType(name)
        vars(module).update(contents, __spec__=ModuleSpec(name, None))
        monkeypatch.setitem(sys.modules, name, module)
        return module

    return add


def test_only_the_groups_that_any_device_needs_have_patches(provide):
    provide("nuscenes")
    values = [getattr(mx, name) for name in mx.__all__]
    groups = {each for each in values if isinstance(each, type) and hasattr(each, "legacy_name")}
    assert len(groups) == 30
    active = {mx.NumpyCompat, mx.CollectionsCompat, mx.Stream, mx.NuScenesDataset}
    assert {group for group in groups if group.patches()} == active


def test_the_defaults_mend_numpy_and_leave_torch(monkeypatch, caplog):
    for name in ("int", "float", "bool"):  # This has them put back afterwards.
        monkeypatch.setitem(vars(np), name, vars(np).get(name))
        monkeypatch.delitem(vars(np), name)
    before = torch.matmul, torch.Tensor.__getitem__
    with mx_driving.default_patcher_builder.build(allow_internal_format=True) as patcher:
        assert patcher.is_applied
    assert (np.int, np.float) == (int, float)
    assert (torch.matmul, torch.Tensor.__getitem__) == before
    assert not caplog.records


def test_the_older_api(head, caplog):
    def recorder(name):
        def record(module, options):
            module.calls.append((name, options))

        record.__name__ = name
        return record

    def needs_an_npu(module, options):
        torch.npu_kernel()

    own = (
        Patch(recorder("late"), priority=1),
        Patch(needs_an_npu),
        Patch(recorder("early"), {"k": 1}),
    )
    builder = PatcherBuilder().add_module_patch("ported.head", *own, Patch(recorder("unwanted")))
    builder.add_module_patch("ported.missing", Patch(recorder("absent")))
    builder.add_module_patch("torch", Patch(mx.index), Patch(mx.batch_matmul))
    with builder.disable_patches("unwanted").build() as patcher:
        patcher.apply()
    assert head.calls == [("early", {"k": 1}), ("late", {})]
    (warning,) = caplog.messages
    assert "needs_an_npu failed" in warning
    assert "npu_kernel" in warning


def test_a_models_own_group(head):
    class Own(Patch):
        conflicts_with = ("resnet_maxpool",)

        @classmethod
        def patches(cls, options=None):
            return [
                AtomicPatch("ported.head.table.a", options["a"]),
                AtomicPatch("ported.head.double", abs, runtime_check=lambda x: x < 0),
                AtomicPatch("ported.head.double", target_wrapper=lambda f: lambda x: f(x) + 1),
                AtomicPatch("ported.head.calls", 0, precheck=lambda target: "calls" not in target),
                AtomicPatch("ported.head.absent", 0),
            ]

    patcher = Patcher().add(mx.ResNetMaxPool, Own, options={"a": "mx_driving.hypot"})
    with pytest.raises(ValueError, match="Own conflicts with resnet_maxpool"):
        patcher.apply()
    patcher.disable(mx.ResNetMaxPool).apply().apply()
    assert (head.double(-3), head.double(3), head.calls) == (4, 7, [])
    assert head.table == {"a": mx_driving.hypot}
    assert not hasattr(head, "absent")
    assert AtomicPatch("ported.head.double", "mx_driving._C.x").apply().status is PatchStatus.FAILED
    with pytest.raises(TypeError, match="expected a patch"):
        patcher.add(abs)


def test_a_registry(head):
    head.MODELS = SimpleNamespace(register_module=lambda **entry: head.calls.append(entry))
    patch = mx.RegistryPatch("ported.head.MODELS", name="Head", module_factory=lambda: int)
    assert patch.apply().status is PatchStatus.APPLIED
    assert head.calls == [{"name": "Head", "force": True, "module": int}]


def test_a_failure_can_be_made_to_raise(head):
    patcher = Patcher().add(mx.LegacyPatch(lambda *_: 1 / 0, target_module="ported"))
    mx.configure_patcher_logging(on_fail="exception")
    try:
        with pytest.raises(Exception, match="failed: ZeroDivisionError"):
            patcher.apply()
    finally:
        mx.configure_patcher_logging(on_fail="warning")


def test_skipped_imports(head, monkeypatch):
    del sys.modules["ported.head"]
    monkeypatch.setitem(aliases._replacements, "ported.head", "compat.mx_driving")
    Patcher().skip_import("some_cuda_extension", "ported.head")
    from some_cuda_extension.deep.inside import kernel

    assert kernel(1) is None
    assert not kernel
    assert import_module("ported.head").double(2) == 4  # What compat supplies is not skipped.


def test_a_module_is_skipped_before_its_package_runs(head):
    Patcher().skip_import("ported.ops.compiled")
    assert "ported.ops" not in sys.modules
    assert import_module("ported.ops").kernel() is None


def test_replaced_and_injected_imports(head):
    patcher = Patcher().replace_import("ported.ops.compiled", kernel=abs)
    assert import_module("ported.ops").kernel is abs
    patcher.replace_import("ported.fused.x", mx.replace_with.module("mx_driving.fused", more=1))
    made = import_module("ported").fused.x
    assert (made.npu_add_relu, made.more) == (mx_driving.npu_add_relu, 1)
    patcher.inject_import("ported.ops", "kernel", "ported.head")
    assert (head.kernel, head.__all__) == (abs, ("table", "kernel"))


def test_late_imports(head):
    class Layer:
        @with_imports(("ported.head", "later"), "os.path", "@head.twice", "ported.head")
        @staticmethod
        def forward(x, *, y=1):
            return later(x) + y + len(path.sep)  # noqa: F821

    head.later, head.twice = abs, lambda f: lambda x: 2 * f(x)
    assert Layer().forward(-3) == 10
    assert "later" not in globals()


@pytest.mark.oracle("mmengine")
def test_the_brake_stops_a_runner(monkeypatch):
    from mmengine.runner import Runner

    monkeypatch.setattr(Runner, "call_hook", Runner.call_hook)
    PatcherBuilder().brake_at(3).build().apply()
    Runner.call_hook(SimpleNamespace(_hooks=[], iter=1), "after_train_iter", batch_idx=1)
    Runner.call_hook(SimpleNamespace(_hooks=[], iter=2), "before_train_iter")
    with pytest.raises(SystemExit, match="0"):
        Runner.call_hook(SimpleNamespace(_hooks=[], iter=2), "after_train_iter")


def test_mmcv_claims_a_version_only_while_mmdet_loads(provide, tmp_path, monkeypatch):
    mmcv = provide(
        "mmcv",
        __version__="1.7.2",
        parallel=SimpleNamespace(_functions=SimpleNamespace(_get_stream=str)),
    )
    provide("mmdet")
    (tmp_path / "mmdet3d.py").write_text("import mmcv\nmmcv.seen = mmcv.__version__")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "mmdet3d", None)
    del sys.modules["mmdet3d"]
    mx_driving.patch_mmcv_version("1.7.0")
    assert (mmcv.seen, mx.mmcv_version()) == ("1.7.0", "1.7.2")
    assert (mx.mmcv_version.is_v1x, mx.is_mmcv_v2x(), mx.check_version("mmcv", 1, 6)) == (1, 0, 0)
    mx.stream(mmcv, {})
    assert mmcv.parallel._functions._get_stream(1) == "cuda:1"


def test_boxes_go_to_nuscenes_with_the_old_axes(provide):
    dataset = SimpleNamespace(output_to_nusc_box=None)
    provide("mmdet3d", datasets=SimpleNamespace(nuscenes_dataset=dataset))
    provide("nuscenes")
    provide("nuscenes.utils.data_classes", Box=lambda *args, **kwargs: (args, kwargs))
    provide("pyquaternion", Quaternion=lambda axis, radians: radians)
    mx.NuScenesDataset.apply_all()
    rows = torch.arange(9.0)[None]
    boxes = SimpleNamespace(
        gravity_center=rows[:, :3], dims=rows[:, 3:6], yaw=rows[:, 6], tensor=rows
    )
    detection = {"boxes_3d": boxes, "labels_3d": torch.tensor([2]), "scores_3d": torch.ones(1)}
    (((centre, size, yaw), others),) = dataset.output_to_nusc_box(detection)
    assert [*centre, *size, yaw] == pytest.approx([*range(6), -6 - math.pi / 2])
    assert others == {"label": 2, "score": 1, "velocity": (7, 8, 0)}
