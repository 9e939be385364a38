"""Collects patches, and applies them once."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

from compat.mx_driving.patcher import _modules
from compat.mx_driving.patcher._kinds import AtomicPatch, BasePatch, Options, Patch
from compat.mx_driving.patcher.patcher_logger import _report, patcher_logger
from compat.mx_driving.patcher.reporting import PatchResult, PatchStatus

_Item = type[Patch] | BasePatch
_RUNNERS = "mmcv.runner.BaseRunner", "mmengine.runner.Runner"


def _module_of(base: str | None = None, **exports: Any) -> _modules.Replacement:
    return _modules.Replacement(base, exports)


replace_with = SimpleNamespace(module=_module_of)
"""`replace_with.module(base, **exports)` describes a module for `Patcher.replace_import`."""


class Patcher:
    """A list of patches, which `apply` or a `with` block applies once and for good.

    Each method that sets something returns the patcher, so that calls can be chained.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[_Item, Options]] = []
        self._disabled: set[str] = set()
        self._brake: int | None = None
        self._is_applied = False

    @property
    def is_applied(self) -> bool:
        """Whether `apply` has run."""
        return self._is_applied

    def add(self, *items: _Item, options: Options = None) -> "Patcher":
        """Add single patches, and subclasses of `Patch`, whose `patches` is given `options`."""
        for item in items:
            if not issubclass(item if isinstance(item, type) else type(item), BasePatch):
                raise TypeError(f"expected a patch or a subclass of Patch, not {item!r}")
            self._entries.append((item, options))
        return self

    def disable(self, *names: str | _Item) -> "Patcher":
        """Leave out patches and groups, given as themselves or by name."""
        self._disabled.update(name if isinstance(name, str) else name.name for name in names)
        return self

    def skip_import(self, *module_paths: str) -> "Patcher":
        """Make modules import from now on as empty ones, whose every name does nothing.

        Those that compat supplies stay as they are, and so does an installed torch_scatter.
        """
        for path in module_paths:
            _modules.skip_module(path)
        return self

    def replace_import(
        self,
        module_path: str,
        replacement: str | _modules.Replacement | None = None,
        *,
        base_module: str | None = None,
        exports: Mapping[str, Any] | None = None,
        **attrs: Any,
    ) -> "Patcher":
        """Make a module that has not been imported yet mean a made-up one from now on.

        That has the names of the module `replacement` or `base_module`, and then `exports` and
        `attrs`. `replacement` may also come from `replace_with.module`.
        """
        if isinstance(replacement, str) and base_module:
            raise ValueError("give either replacement or base_module, and not both")
        if not isinstance(replacement, _modules.Replacement):
            replacement = _module_of(replacement)
        names = dict(replacement.exports) | dict(**(exports or {}), **attrs)
        base = replacement.base_module or base_module
        _modules.replace_module(module_path, _modules.Replacement(base, names))
        return self

    def inject_import(self, source_module: str, class_name: str, target_module: str) -> "Patcher":
        """Give `target_module` a name of `source_module` now, unless it has that name already."""
        try:
            _modules.inject_name(source_module, class_name, target_module)
        except (ImportError, AttributeError) as error:
            _report(PatchResult(PatchStatus.FAILED, class_name, target_module, repr(error)))
        return self

    def brake_at(self, step: int) -> "Patcher":
        """End the program, with status 0, once mmcv or mmengine has trained `step` steps."""
        self._brake = step
        return self

    def with_profiling(
        self,
        path: str,
        level: int = 0,
        skip_first: int = 20,
        wait: int = 1,
        warmup: int = 1,
        active: int = 1,
        repeat: int = 1,
    ) -> "Patcher":
        """Warn that nothing will be written, since the profiler is Ascend's."""
        patcher_logger.warning("compat has no NPU profiler, so nothing is written to %s", path)
        return self

    def with_precision_debugger(
        self,
        config_path: str | None = None,
        seed: int | None = None,
        seed_mode: bool = True,
        **config_kwargs: Any,
    ) -> "Patcher":
        """Warn that nothing will be seeded or recorded, since the debugger is Ascend's."""
        patcher_logger.warning("compat has no precision debugger, so nothing is seeded or dumped")
        return self

    def allow_internal_format(self, allow: bool = True) -> "Patcher":
        """Do nothing, since only an NPU has formats of its own."""
        return self

    def disallow_internal_format(self) -> "Patcher":
        """Do nothing, as `allow_internal_format` does."""
        return self

    def print_info(self, diff: bool = False) -> "Patcher":
        """Print a line for each patch that is enabled. `diff` is ignored."""
        for patch in self._patches(early=True) + self._patches(early=False):
            print(patch.get_info())
        return self

    def apply(self, allow_internal_format: bool | None = None) -> "Patcher":
        """Apply the patches in order, unless that has been done. One that fails gives a warning."""
        if self._is_applied:
            return self
        names = {item.name for item, _ in self._enabled()}
        for item, _ in self._enabled():
            if rivals := names.intersection(getattr(item, "conflicts_with", None) or ()):
                raise ValueError(f"patch {item.name} conflicts with {min(rivals)}; disable one")
        if self._brake:
            stop = partial(_stopping_at, self._brake)
            self.add(*[AtomicPatch(f"{each}.call_hook", target_wrapper=stop) for each in _RUNNERS])
        for early in (True, False):
            for patch in self._patches(early):
                if not patch.is_applied:
                    _report(_attempt(patch))
        self._is_applied = True
        return self

    def __enter__(self) -> "Patcher":
        """Apply the patches."""
        return self.apply()

    def __exit__(self, *args: object) -> None:
        """Leave the patches in place."""

    def _enabled(self) -> Iterator[tuple[_Item, Options]]:
        return (entry for entry in self._entries if entry[0].name not in self._disabled)

    def _patches(self, early: bool) -> list[BasePatch]:
        found: list[BasePatch] = []
        for item, options in self._enabled():
            if getattr(item, "apply_before_collect", False) == early:
                found += item.patches(options) if isinstance(item, type) else [item]
        return [patch for patch in found if patch.name not in self._disabled]


def _attempt(patch: BasePatch) -> PatchResult:
    try:
        return patch.apply()
    except Exception as error:  # It is a model's own kind of patch.
        return PatchResult(PatchStatus.FAILED, patch.name, patch.module, repr(error))


def _stopping_at(step: int, call_hook: Callable[..., None]) -> Callable[..., None]:
    @wraps(call_hook)
    def call_and_stop(runner: Any, fn_name: str, **kwargs: Any) -> None:
        call_hook(runner, fn_name, **kwargs)
        if fn_name == "after_train_iter" and runner.iter + 1 == step:
            raise SystemExit(0)

    return call_and_stop
