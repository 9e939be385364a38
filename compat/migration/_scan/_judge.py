"""Says what a dotted name is under `compat run`, in the light of the whole project."""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Literal

from compat._base.aliases import is_under
from compat.migration._catalogue import Entry, look_up, look_up_in_extension, look_up_in_kernel_file
from compat.migration._libraries import (
    Extension,
    ExtensionUse,
    KernelFile,
    Manifest,
    extension_in,
    library_of,
    manifests,
)
from compat.migration._scan._builds import Build
from compat.migration._scan._finding import Finding, Kind
from compat.migration._scan._modules import Modules
from compat.migration._scan._packages import CUDA_ONLY
from compat.migration._scan._place import Place
from compat.migration._source.dialects import dialect_beside
from compat.migration._source.files import Project
from compat.migration._source.forks import has_a_namesake_beside
from compat.migration._source.kernel_files import kernel_file_at

SUPPLIED = "is served by compat run and compat.install()"
_TORCH_OPS = "torch.ops."


@dataclass(frozen=True)
class Verdict:
    """What a name is.

    Attributes:
        kind: The kind of its finding.
        name: The name of its finding.
        detail: What the report says of it.
        state: "absent" fails to import, and "hollow" imports but raises when it is called.
        cause: The library, package or extension that it belongs to.
        at_each_use: Whether each use is a finding of its own, beside the import.
        unbuilt: What `--unbuilt` takes to let the import pass, or "" if that cannot help.
        ops: The backends of each op that it can run.
    """

    kind: Kind
    name: str
    detail: str = ""
    state: Literal["works", "absent", "hollow"] = "works"
    cause: str = ""
    at_each_use: bool = False
    unbuilt: str = ""
    ops: dict[str, list[str]] = field(default_factory=dict)

    def finding_at(self, place: Place) -> Finding:
        """Return the finding for this name at a place."""
        return place.finding(self.kind, self.name, self.detail, cause=self.cause, ops=self.ops)


class Judge:
    """Judges the names that one project imports, where compat takes the `replaced` libraries."""

    def __init__(
        self,
        project: Project,
        modules: Modules,
        builds: list[Build],
        replaced: Collection[Manifest],
    ) -> None:
        self.replaced, self._root = replaced, project.root
        self._builds = sorted(builds, key=lambda each: (-len(each.name), each.name))
        own = modules.top_level_names()
        folders = {folder for path in project.cuda for folder in project.name_of(path).split("/")}
        self._own_with_cuda = own & folders & CUDA_ONLY.keys()
        self._own_packages = own - self._own_with_cuda
        self._own_modules = {path.stem for path in project.python}
        self._folders = sorted({path.parent.absolute() for path in project.python})
        self._libraries_by_dependent: dict[str, list[str]] = {}
        for library in manifests().values():
            for package in library.dependents:
                self._libraries_by_dependent.setdefault(package, []).append(library.name)
        self.kernel_files = {
            project.name_of(path): found
            for path in project.python
            if (found := kernel_file_at(path))
        }
        self._in_kernel_files = {
            f"{known.name}.{name}": _of_kernel_file(library, known, name)
            for library, known, served, others in self.kernel_files.values()
            for name in served | others
        }
        self._verdicts: dict[tuple[str, str], Verdict | None] = {}

    def overrides_own_files(self, dotted: str) -> bool:
        """Return whether a name is judged whole, even if the project has files of that name."""
        return (
            dotted.partition(".")[0] in self._own_with_cuda or library_of(dotted) in self.replaced
        )

    def means_a_neighbour(self, dotted: str, file: str) -> bool:
        """Return whether a file's import of a library means a namesake that lies beside it."""
        library = library_of(dotted)
        return library is not None and has_a_namesake_beside(self._root / file, library)

    def cause_of(self, build: Build) -> str:
        """Return the name under which the project imports what a build makes."""
        apart = [each for each in build.packages if self._is_apart(each)]
        return apart[0] if apart else build.name

    def as_served(self, module: str, extension: Extension) -> Extension:
        """Return a known extension with the facade that fits the project's copy, or with none."""
        if not extension.dialects:
            return extension
        package = f".{module}".rpartition(".")[0].replace(".", "/")
        homes = [each for each in self._folders if each.as_posix().endswith(package)]
        found = [dialect_beside(extension, [home]) for home in homes]
        facades = [each.facade for each in found if each]
        if len(facades) < len(found):
            return extension._replace(facade=None)
        # An installed package's copy cannot be seen from here.
        return extension._replace(facade=facades[0]) if facades else extension

    def judge(self, names: Sequence[str], package: str) -> Verdict | None:
        """Return the verdict on a name with several possible meanings: the first that works.

        A name that starts with a dot is relative to `package`.
        """
        verdicts = []
        for name in names:
            key = name, package if name.startswith(".") else ""
            if key not in self._verdicts:
                self._verdicts[key] = self._judge(*key)
            verdicts.append(self._verdicts[key])
        return next((each for each in verdicts if each and each.state == "works"), verdicts[0])

    def _is_apart(self, package: str) -> bool:
        return package.partition(".")[0] not in self._own_packages

    def _judge(self, name: str, package: str) -> Verdict | None:
        if name.startswith(_TORCH_OPS):
            return self._of_torch_op(name)
        if (library := library_of(name)) and library in self.replaced:
            return _of_entry(look_up(name), library.name)
        if library and library.only_if_named:
            return _of_unnamed(name.partition(".")[0], library.name)
        if library and not library.source_signs:  # A namesake is judged as any other package is.
            return None
        if defined := _prefix_in(name, self._in_kernel_files):
            return self._in_kernel_files[defined]
        use = extension_in(name, package)
        if use and use.extension.name.rpartition(".")[2] not in self._own_modules:
            return self._of_known_extension(name, package, use)
        if build := self._build_meant(name):
            return self._of_build(name, build)
        if (module := _prefix_in(name, CUDA_ONLY)) and self._is_apart(module):
            if module in self._own_with_cuda:
                return _of_own(module, module, unbuilt=module)
            detail, cause = "has no NPU kernels", CUDA_ONLY[module]
            return Verdict("cuda_package", module, detail, "absent", cause, unbuilt=module)
        dependent = _prefix_in(name, self._libraries_by_dependent)
        if dependent and self._is_apart(dependent):
            detail = f"imports {' and '.join(self._libraries_by_dependent[dependent])} itself"
            return Verdict("dependency", dependent, detail)
        return None

    def _of_torch_op(self, name: str) -> Verdict | None:
        """Return the verdict on an op that only a replaced library's compiled part registers."""
        namespace, _, rest = name.removeprefix(_TORCH_OPS).partition(".")
        library, op = library_of(namespace), rest.partition(".")[0]
        if library is None or library not in self.replaced or not op:
            return None
        if any(fnmatchcase(op, pattern) for pattern in library.torch_ops):
            return None
        return _of_unoffered(f"{_TORCH_OPS}{namespace}.{op}", library.name)

    def _of_known_extension(self, name: str, package: str, use: ExtensionUse) -> Verdict:
        parts = (f"{package}.{name.lstrip('.')}" if name.startswith(".") else name).split(".")
        module = ".".join(parts[: len(parts) - len(use.inside)])
        use = use._replace(extension=self.as_served(module, use.extension))
        build = self._build_meant(name)
        extension = build.name if build else use.extension.name
        if use.extension.facade and use.inside:
            return _of_entry(look_up_in_extension(use), use.extension.name)
        if use.extension.facade:
            return Verdict("served", extension, SUPPLIED)
        if is_under(use.extension.name, name):  # `install` stands in only inside a package.
            return _of_own(extension, extension, unbuilt=use.extension.name)
        return Verdict("extension", extension, "is the project's own", "hollow", extension)

    def _of_build(self, name: str, build: Build) -> Verdict:
        top, last = name.partition(".")[0], build.name.rpartition(".")[2]
        if not build.is_cuda:
            return Verdict("host_extension", build.name, "must be built, which needs no CUDA")
        if top and self._is_apart(top):
            return _of_own(build.name, self.cause_of(build), unbuilt=top)
        return _of_own(build.name, self.cause_of(build), build.name if last[0] == "_" else last)

    def _build_meant(self, name: str) -> Build | None:
        """Return the build that a name passes through, or whose installed package it lies in."""
        parts, is_relative = name.strip(".").split("."), name.startswith(".")
        for build in self._builds:
            package, _, last = build.name.rpartition(".")
            is_private = last.startswith("_")  # Many packages have a `_C`.
            may_be_inside = is_relative or (package and not is_private)
            if is_under(build.name, name) or (may_be_inside and last in parts):
                return build
        for build in self._builds:
            package, _, last = build.name.rpartition(".")
            installed = [*build.packages, package] if last.startswith("_") else build.packages
            if not is_relative and parts[0] in installed and self._is_apart(parts[0]):
                return build
        return None


def named_by_a_string(verdict: Verdict) -> Verdict:
    """Return the verdict on a name where a string gives it, which no rewrite reaches."""
    detail = "is named by a string, so it needs compat.install()"
    return replace(verdict, detail=detail) if verdict.kind == "served" else verdict


def _of_own(extension: str, cause: str, unbuilt: str) -> Verdict:
    return Verdict("extension", extension, "is the project's own", "absent", cause, unbuilt=unbuilt)


def _of_kernel_file(library: Manifest, file: KernelFile, name: str) -> Verdict:
    return _of_entry(look_up_in_kernel_file(library, file, name), file.name)


def _of_unnamed(package: str, library: str) -> Verdict:
    detail = f"is served only where it is named, as in --only {library}"
    return Verdict("cuda_package", package, detail, "absent", library)


def _of_entry(entry: Entry, cause: str) -> Verdict:
    if entry.served:
        return Verdict("served", entry.name, at_each_use=not entry.is_module, ops=entry.ops)
    if entry.is_placeholder:
        detail = "is only a placeholder in compat, which raises when it is called"
        return Verdict("unserved", entry.name, detail, "hollow", cause, at_each_use=True)
    return _of_unoffered(entry.name, cause)


def _of_unoffered(name: str, cause: str) -> Verdict:
    return Verdict("unserved", name, "is not offered by compat", "absent", cause, at_each_use=True)


def _prefix_in(name: str, packages: Container[str]) -> str | None:
    """Return the one of `packages` that is this dotted name or holds it."""
    prefixes = accumulate(name.split("."), "{}.{}".format)
    return next((prefix for prefix in prefixes if prefix in packages), None)
