"""The form of a manifest: all that the migration tools know of one replaced library."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from compat._base.aliases import is_under


class Distribution(NamedTuple):
    """The name and version that `importlib.metadata` gives for a library that compat supplies."""

    name: str
    version: str


class Dialect(NamedTuple):
    """One of the meanings that an extension's name has in different projects.

    Attributes:
        facade: The module of ours that serves it.
        meaning: What sets it apart, as a clause that can follow "if".
        signs: Pieces that its CUDA source has, all of them. Spaces and comments do not count.
    """

    facade: str
    meaning: str
    signs: Sequence[str]


class Extension(NamedTuple):
    """A compiled module that a project builds inside its own packages.

    Attributes:
        name: The end of its dotted path, which forks keep. Where two projects' extensions share a
            last part, each gives enough parts to tell them apart, and the longest match wins.
        facade: The module of ours that serves it. Without one it imports, and raises when called.
        source_folder: The folder of its CUDA source, which `scan` then does not count as a blocker.
        dialects: Its meanings, if it has several, of which `facade` serves the usual one. The `src`
            folder beside it chooses, and a copy that fits none imports, and raises when called.
    """

    name: str
    facade: str | None = None
    source_folder: str | None = None
    dialects: Sequence[Dialect] = ()


class KernelFile(NamedTuple):
    """A project's Python file of `numba.cuda` kernels, whose entry points ours take the place of.

    A file is taken for it only if it also has such kernels and defines all of the facade's names.

    Attributes:
        name: The end of its path, with dots. It includes the folder, which forks keep.
        facade: The module of ours that has its entry points.
    """

    name: str
    facade: str


class RegistryKey(NamedTuple):
    """A string by which a config names a layer, as in `dict(type="DCN")`.

    Attributes:
        key: The string.
        layer: The dotted name, in the original library, of the class that it means.
        registry: The registry that holds it, or `None` if configs look it up as an attribute.
        since: The first release of the original that has it, or "" if all do.
    """

    key: str
    layer: str
    registry: str | None = None
    since: str = ""

    def is_in_release(self, version: str) -> bool:
        """Return whether that release of the original has the key. An unknown one, "", has all."""
        return not version or _release_numbers(version) >= _release_numbers(self.since)


class OldRelease(NamedTuple):
    """The releases of a library, or of a package built on it, that are too old for compat.

    Attributes:
        package: The top-level package.
        served_from: The first release that compat serves.
        why: A phrase that describes the older ones by what stops them.
        next_step: What to do about it.
        signs: The modules that it has since dropped, whose import gives an old release away.
    """

    package: str
    served_from: str
    why: str
    next_step: str
    signs: Sequence[str] = ()


class Hook(NamedTuple):
    """An action that `compat.install()` runs once, as soon as `module` has been imported."""

    module: str
    action: Callable[[], object]


@dataclass(frozen=True, eq=False, kw_only=True)
class Manifest:
    """What `install`, `scan`, `migrate`, `run` and the support table know of one library.

    Attributes:
        name: Its name for `compat.install()` and `--only`, which is also its manifest's file name.
        modules: The original modules whose place ours take. The facade of `x.y` is `compat.x.y`.
        offered_whole: Whether the facade has enough to replace an installed original by default.
            Otherwise it is supplied only where the original is missing, or where it is named.
        only_if_named: Whether it is left out unless the user names it, since programs that find it
            take a worse path than they would without it.
        breaks: The packages whose originals fail to import beside ours, because they go on to its
            compiled parts. Where one is installed, it is left out unless the user names it.
        rest_is_portable: Whether the package is plain Python outside `modules`. That part then
            stays the original's, and is no blocker.
        distribution: Its package metadata, for programs that probe for it that way.
        source_signs: For a library that lies in other projects' repositories, and whose name
            unrelated packages have too: paths that only its own source folder has. A folder that
            has them all is not kept as a fork, and one of that name which lacks any is.
        extensions: The compiled extensions that it builds inside its own packages.
        kernel_files: Its Python files that cannot run without an NVIDIA GPU.
        home_packages: The top-level packages that import those extensions with no fallback.
        build_outputs: The Python modules that only its build writes, each with its attributes.
        registry_keys: The strings by which configs name its layers.
        ops: For each op, the classes and functions that can run it, with spaces between them. Each
            is the end of a dotted name, and may hold the wildcards `*` and `?`.
        torch_ops: The ops in its namespace of `torch.ops` that compat supplies too, with wildcards.
        early_ops: Its ops whose vendor package patches torch on import, and so must load before
            the program builds a model.
        after_import: What to do once the program has imported certain modules.
        companions: The libraries that come with the original, and so move with it.
        dependents: The packages that import it themselves, where `migrate` cannot reach.
        old_releases: The releases of it and of its dependents that `scan` reports as blockers.
        insisting_on_a_gpu: The modules of its portable rest and of its dependents that have no
            path for a CPU. `compat run --device cpu` shows them a GPU, as it does the program.
        loaded_with_package: The submodules that importing the facade's top package makes
            reachable, for which `migrate` can write a shorter import.
        passed_on_as: The names under which projects import it from a file of their own, each with
            the modules that it may mean.
        shared_state: What its parts share, if the original's parts would silently not follow ours.
            `migrate` then moves all of a project's imports of it, or none.
        cost_of_moving: What a program loses on a GPU that has the original, once its imports have
            moved. `migrate` says so when it moves any.
        needs_an_npu: Whether the original runs only on an NPU. Ours then also replaces an installed
            one when another device is chosen. And `migrate` leaves the imports of the names that
            have no op with an `ascend` kernel, since an NPU would lose the original's.
        without_kernels: The names of such a library that have no kernel to lose.
        loader: Its function that takes one of its modules by name and a list of that module's
            entries, as in `load_ext("_ext", ["nms"])`.
    """

    name: str
    modules: Sequence[str] = ()
    offered_whole: bool = False
    only_if_named: bool = False
    breaks: Sequence[str] = ()
    rest_is_portable: bool = False
    distribution: Distribution | None = None
    source_signs: Sequence[str] = ()
    extensions: Sequence[Extension] = ()
    kernel_files: Sequence[KernelFile] = ()
    home_packages: Sequence[str] = ()
    build_outputs: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    registry_keys: Sequence[RegistryKey] = ()
    ops: Mapping[str, str] = field(default_factory=dict)
    torch_ops: Sequence[str] = ()
    early_ops: Sequence[str] = ()
    after_import: Sequence[Hook] = ()
    companions: Sequence[str] = ()
    dependents: Sequence[str] = ()
    old_releases: Sequence[OldRelease] = ()
    insisting_on_a_gpu: Sequence[str] = ()
    loaded_with_package: Sequence[str] = ()
    passed_on_as: Mapping[str, Sequence[str]] = field(default_factory=dict)
    shared_state: str | None = None
    cost_of_moving: str | None = None
    needs_an_npu: bool = False
    without_kernels: Sequence[str] = ()
    loader: str | None = None

    def __post_init__(self) -> None:
        texts = "name", "shared_state", "cost_of_moving", "loader"
        for name, value in vars(self).items():
            if isinstance(value, str) and name not in texts:
                raise TypeError(f"{name} in the manifest of {self.name} cannot be one string")
        if not (self.modules or self.extensions or self.kernel_files):
            raise ValueError(
                f"the manifest of {self.name} needs modules, extensions or kernel_files"
            )

    @property
    def packages(self) -> list[str]:
        """The top-level packages that hold `modules`."""
        return list(dict.fromkeys(module.partition(".")[0] for module in self.modules))

    @property
    def own_modules_served(self) -> list[tuple[str, str]]:
        """The name and facade of each extension and kernel file that compat serves."""
        own: list[Extension | KernelFile] = [*self.extensions, *self.kernel_files]
        usual = [(each.name, each.facade) for each in own if each.facade]
        others = [(each.name, one.facade) for each in self.extensions for one in each.dialects]
        return list(dict.fromkeys(usual + others))

    def is_its_source(self, folder: Path) -> bool:
        """Return whether a folder has all of `source_signs`, if there are any."""
        signs = [os.path.exists(folder / sign) for sign in self.source_signs]
        return bool(signs) and all(signs)

    def replaces(self, dotted: str) -> bool:
        """Return whether a dotted name lies in one of `modules`."""
        return any(is_under(module, dotted) for module in self.modules)

    def ops_behind(self, dotted: str) -> list[str]:
        """Return the ops that a class or function, given by its whole dotted name, can run."""
        return sorted(
            op
            for op, patterns in self.ops.items()
            if any(_ends_with(dotted, pattern) for pattern in patterns.split())
        )


def _ends_with(dotted: str, pattern: str) -> bool:
    parts = dotted.split(".")[-pattern.count(".") - 1 :]
    return fnmatchcase(".".join(parts), pattern)


def _release_numbers(version: str) -> tuple[int, ...]:
    """Return (1, 4, 0) for "1.4" and for "1.4.0rc1"."""
    release = re.match(r"\d+(\.\d+)*", version)
    numbers = [int(part) for part in release[0].split(".")] if release else []
    return (*numbers, 0, 0, 0)[:3]
