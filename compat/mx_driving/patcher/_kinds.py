"""The kinds of patch: of an attribute, of a registry's entry, by a function, and a group."""

import inspect
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

from compat.mx_driving.patcher._lookup import import_if_present, resolve
from compat.mx_driving.patcher.patcher_logger import patcher_logger
from compat.mx_driving.patcher.reporting import PatchResult, PatchStatus

Options = dict[str, Any] | None
_Function = Callable[..., Any]


class BasePatch(ABC):
    """The base of all patches. A subclass gives a `name`, and an `apply` that returns a result."""

    name: Any
    is_applied = False

    @property
    def module(self) -> str:
        """The package that it changes, or "" if its name does not say."""
        package, dot, _ = self.name.partition(".")
        return str(package) if dot else ""

    @abstractmethod
    def apply(self) -> PatchResult:
        """Make the change, and say how that went."""

    def get_info(self, show_diff: bool = False) -> str:
        """Return the patch's name. `show_diff` is ignored."""
        return str(self.name)

    def _outcome_of(self, change: Callable[[], str | None]) -> PatchResult:
        """Run a change, which returns the reason if it has nothing to do."""
        try:
            reason = change()
        except Exception as error:  # As in mx_driving, the other patches still get their turn.
            return PatchResult(PatchStatus.FAILED, self.name, self.module, repr(error))
        self.is_applied = self.is_applied or reason is None
        status = PatchStatus.SKIPPED if reason else PatchStatus.APPLIED
        return PatchResult(status, self.name, self.module, reason)


def _passes(precheck: _Function | None, /, **facts: Any) -> bool:
    """Return what a check says, given those of the facts that its parameters name."""
    if precheck is None:
        return True
    wanted = inspect.signature(precheck).parameters
    return bool(precheck(**{name: fact for name, fact in facts.items() if name in wanted}))


class AtomicPatch(BasePatch):
    """A patch that replaces one attribute, or one entry of a dictionary, if it exists.

    Args:
        target: Its dotted path.
        replacement: The new value, or the dotted path of that.
        aliases: Further paths to patch in the same way.
        precheck: Whether to patch. It is given those of these arguments that it names.
        runtime_check: Whether a call goes to the replacement, given that call's arguments.
            Otherwise, or if either of them raises, the call goes to the original.
        replacement_wrapper: Makes the new value from `replacement`.
        target_wrapper: Makes the new value from the original, where there is no `replacement`.
    """

    def __init__(
        self,
        target: str,
        replacement: Any = None,
        *,
        aliases: Sequence[str] | None = None,
        precheck: _Function | None = None,
        runtime_check: _Function | None = None,
        replacement_wrapper: _Function | None = None,
        target_wrapper: _Function | None = None,
    ) -> None:
        if replacement is None and target_wrapper is None:
            raise ValueError("a patch needs a replacement or a target_wrapper")
        self.name = self.target = target
        self.aliases = list(aliases or ())
        self.precheck, self.runtime_check = precheck, runtime_check
        self._replacement = replacement
        self._replacement_wrapper, self._target_wrapper = replacement_wrapper, target_wrapper

    @property
    def replacement(self) -> Any:
        """The new value before any wrapper, or `None` if its path leads nowhere."""
        given = self._replacement
        return resolve(given) if isinstance(given, str) else given

    def apply(self) -> PatchResult:
        """Patch the target and its aliases, and say how the target fared."""
        return self._outcome_of(self._replace_all)

    def _replace_all(self) -> str | None:
        reason = self._replace(self.target)
        for alias in self.aliases:
            self._replace(alias)
        return reason

    def _replace(self, path: str) -> str | None:
        owner_path, _, name = path.rpartition(".")
        if not owner_path:
            raise ValueError(f"a target needs a module and a name, unlike {path!r}")
        owner = resolve(owner_path)
        is_table = isinstance(owner, dict)
        if owner is None or not (name in owner if is_table else hasattr(owner, name)):
            return "its target is not there"
        if not _passes(
            self.precheck,
            target=self.target,
            replacement=self._replacement,
            aliases=self.aliases,
            replacement_wrapper=self._replacement_wrapper,
            target_wrapper=self._target_wrapper,
        ):
            return "its precheck says no"
        new = self._in_place_of(owner[name] if is_table else getattr(owner, name))
        if is_table:
            owner[name] = new
        else:
            setattr(owner, name, new)
        return None

    def _in_place_of(self, original: Any) -> Any:
        if (new := self.replacement) is not None:
            new = self._replacement_wrapper(new) if self._replacement_wrapper else new
        elif self._target_wrapper:
            new = self._target_wrapper(original)
        else:
            raise LookupError(f"its replacement {self._replacement} is not there")
        if self.runtime_check and callable(original) and callable(new):
            return _chosen_by(self.runtime_check, new, original)
        return new


def _chosen_by(check: _Function, replacement: _Function, original: _Function) -> _Function:
    @wraps(replacement)
    def either(*args: Any, **kwargs: Any) -> Any:
        try:
            if check(*args, **kwargs):
                return replacement(*args, **kwargs)
        except Exception as error:  # Ported models count on this, as for an op that is missing.
            patcher_logger.debug("mx_driving.patcher: %r, so the original runs", error)
        return original(*args, **kwargs)

    return either


class RegistryPatch(BasePatch):
    """A patch that puts a class into a registry of mmcv or mmengine.

    Args:
        registry: The registry's dotted path.
        module_cls: The class.
        name: Its key, which by default is its own name.
        force: Whether it may take the place of another.
        precheck: Whether to patch. It is given those of these arguments that it names.
        module_factory: Makes the class when the patch is applied. It needs `name`.
    """

    def __init__(
        self,
        registry: str,
        module_cls: type | None = None,
        *,
        name: str | None = None,
        force: bool = True,
        precheck: _Function | None = None,
        module_factory: Callable[[], type] | None = None,
    ) -> None:
        if module_cls is None and not (module_factory and name):
            raise ValueError("a patch needs module_cls, or else module_factory and name")
        self.registry, self.module_cls, self.module_factory = registry, module_cls, module_factory
        self.register_name = name or getattr(module_cls, "__name__", "")
        self.name = f"{registry}.{self.register_name}"
        self.force, self.precheck = force, precheck

    def apply(self) -> PatchResult:
        """Register the class, and say how that went."""
        return self._outcome_of(self._register)

    def _register(self) -> str | None:
        if not _passes(self.precheck, **{**vars(self), "name": self.register_name}):
            return "its precheck says no"
        if not hasattr(registry := resolve(self.registry), "register_module"):
            return "its registry is not there"
        made = self.module_factory() if self.module_factory else self.module_cls
        registry.register_module(name=self.register_name, force=self.force, module=made)
        return None


class LegacyPatch(BasePatch):
    """A patch that calls `func(module, options)` on `target_module`, if that can be imported."""

    def __init__(
        self, func: _Function, options: Options = None, target_module: str | None = None
    ) -> None:
        if target_module is None:
            raise ValueError("a LegacyPatch needs a target_module")
        self.func, self.options, self.target_module = func, options or {}, target_module
        self.name = getattr(func, "__patch_name__", getattr(func, "__name__", "legacy_patch"))

    @property
    def module(self) -> str:
        """The module that it changes."""
        return self.target_module

    def apply(self) -> PatchResult:
        """Call the function, and say how that went."""
        return self._outcome_of(self._call)

    def _call(self) -> str | None:
        if (module := import_if_present(self.target_module)) is None:
            return f"{self.target_module} cannot be imported"
        # mx_driving takes an AttributeError for "nothing to patch", but here it is as likely to
        # mean a name that only an NPU has. So it is a failure, which the user hears of.
        self.func(module, self.options)
        return None


class LegacyPatchWrapper:
    """A function `func(module, options)` for a builder, which `Patch(func)` also makes.

    A module's patches run in order of rising `priority`. `patch_failure_warning` is ignored.
    """

    def __init__(
        self,
        func: _Function,
        options: Options = None,
        priority: int = 0,
        patch_failure_warning: bool = True,
    ) -> None:
        self.func, self.name, self.options = func, func.__name__, options or {}
        self.priority, self.patch_failure_warning = priority, patch_failure_warning


class _WrapsFunctions(ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is Patch and (args or kwargs):
            return LegacyPatchWrapper(*args, **kwargs)
        return super().__call__(*args, **kwargs)


class Patch(BasePatch, metaclass=_WrapsFunctions):
    """The base of a named group of patches. In the older API, `Patch(func)` wraps a function.

    Attributes:
        name: What `Patcher.disable` knows it by, which by default is the class's name.
        conflicts_with: The names of the groups that must not be applied with it.
        apply_before_collect: Whether it is applied before any other group is asked for its patches.
    """

    name: Any = None
    conflicts_with: Sequence[str] = ()
    apply_before_collect = False

    def __init_subclass__(cls) -> None:
        """Name the group after its class, unless it has a name of its own."""
        cls.name = vars(cls).get("name") or cls.__name__

    @classmethod
    @abstractmethod
    def patches(cls, options: Options = None) -> list[BasePatch]:
        """Return the group's patches."""

    @classmethod
    def apply_all(cls, options: Options = None) -> list[PatchResult]:
        """Apply each of the group's patches, and return their results."""
        return [patch.apply() for patch in cls.patches(options)]

    def apply(self) -> PatchResult:
        """Apply the group, which fails if any patch does and is skipped if all are."""
        results = self.apply_all()
        for status in (PatchStatus.FAILED, PatchStatus.APPLIED):
            if alike := [result for result in results if result.status is status]:
                return PatchResult(status, self.name, "", alike[0].reason)
        return PatchResult(PatchStatus.SKIPPED, self.name, "", "it has nothing to patch")

    def __iter__(self) -> Iterator[BasePatch]:
        """Go through the group's patches."""
        return iter(self.patches())
