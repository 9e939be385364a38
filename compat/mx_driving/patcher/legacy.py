"""The older API, in which a builder collects functions that each patch one module."""

from typing import Any

from compat.mx_driving.patcher._defaults import DEFAULT_GROUPS
from compat.mx_driving.patcher._kinds import LegacyPatch, LegacyPatchWrapper
from compat.mx_driving.patcher._patcher import Patcher
from compat.mx_driving.patcher._vendors import BY_LEGACY_NAME, as_function

__all__ = [
    "LegacyPatchWrapper",
    "LegacyPatcherBuilder",
    "PatcherBuilder",
    "default_patcher_builder",
]


class _Built(Patcher):
    def transfer_to_npu(self) -> None:
        """Do nothing, as in mx_driving."""


class LegacyPatcherBuilder:
    """A builder of a `Patcher`, whose methods return it so that calls can be chained."""

    def __init__(self) -> None:
        self._by_module: dict[str, list[LegacyPatchWrapper]] = {}
        self._disabled: set[str] = set()
        self._brake = 0

    def add_module_patch(
        self, module_name: str, *patches: LegacyPatchWrapper
    ) -> "LegacyPatcherBuilder":
        """Add patches, each made by `Patch(func)`, that run if that module can be imported."""
        self._by_module.setdefault(module_name, []).extend(patches)
        return self

    def disable_patches(self, *patch_names: str) -> "LegacyPatcherBuilder":
        """Leave out the patches whose functions have these names."""
        self._disabled.update(patch_names)
        return self

    def brake_at(self, brake_step: int) -> "LegacyPatcherBuilder":
        """End the program after so many training steps, as `Patcher.brake_at` does."""
        self._brake = brake_step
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
    ) -> "LegacyPatcherBuilder":
        """Warn as `Patcher.with_profiling` does."""
        Patcher().with_profiling(path)
        return self

    def with_precision_debugger(
        self,
        config_path: str | None = None,
        seed: int | None = None,
        seed_mode: bool = True,
        **config_kwargs: Any,
    ) -> "LegacyPatcherBuilder":
        """Warn as `Patcher.with_precision_debugger` does."""
        Patcher().with_precision_debugger()
        return self

    def build(self, allow_internal_format: bool = False) -> Patcher:
        """Return the patcher, to `apply` or to enter. `allow_internal_format` is ignored."""
        patcher = _Built().disable(*self._disabled).brake_at(self._brake)
        for module, wrappers in self._by_module.items():
            for each in sorted(wrappers, key=lambda each: each.priority):
                if each.name not in self._disabled:
                    # As in mx_driving, a function that has one of its names means its group.
                    own = LegacyPatch(each.func, each.options, module)
                    patcher.add(BY_LEGACY_NAME.get(each.name, own), options=each.options)
        return patcher


PatcherBuilder = LegacyPatcherBuilder
"""The usual name of `LegacyPatcherBuilder`."""

default_patcher_builder = PatcherBuilder().add_module_patch(
    "mx_driving", *[LegacyPatchWrapper(as_function(group)) for group in DEFAULT_GROUPS]
)
"""A builder that starts with the groups of `default_patcher`."""
