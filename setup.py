"""Builds csrc/ once for each instruction set. Without a compiler the install still succeeds.

An install from source, for which somebody is waiting, has only this CPU's set and a fallback.
"""

import copy
import os
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
INSTRUCTION_SETS = {
    "x86_64": {"baseline": [], "avx2": AVX2, "avx512": AVX512},
    "aarch64": {"neon": []},
}.get(platform.machine(), {"baseline": []})
# -fno-wrapv undoes a flag of Python's own that slows inner loops.
FLAGS = ["-std=c++17", "-O3", "-g0", "-fopenmp", "-fvisibility=hidden", "-fno-wrapv"]
FLAGS += ["-fno-math-errno", "-ffp-contract=fast", "-Wall", "-Wextra", "-Wno-psabi"]
# Otherwise GCC copies a search through a tree, with its leaves' loops, for each of the first nodes.
FLAGS += ["-fno-ipa-cp-clone"]
LINK_FLAGS = ["-fopenmp"]
MOST_COMPILERS = 8  # Each takes up to half a GiB.
HEADER = "core/precompiled.h"
PROGRESS_WIDTH = 20
# It runs on any CPU, and compiles in about half the time of the others.
FALLBACK = {"fallback": ["-Og"]}
MODULES = [*INSTRUCTION_SETS, *FALLBACK]


def is_for_this_machine() -> bool:
    """Tell `pip install` from `pip wheel`, which ask for a wheel in the very same way."""
    with suppress(OSError):
        caller = Path(f"/proc/{os.getppid()}/cmdline").read_bytes().split(b"\0")
        return b"install" in caller and b"wheel" not in caller
    return False


def chosen_sets() -> dict[str, list[str]]:
    """Return the flags of each module that this build is to have."""
    wanted = os.environ.get("COMPAT_INSTRUCTION_SETS")
    if wanted and wanted not in ("all", "native"):
        sys.exit(f"COMPAT_INSTRUCTION_SETS must be all or native, not {wanted}")
    if wanted == "all" or len(INSTRUCTION_SETS) == 1 or not (wanted or is_for_this_machine()):
        return INSTRUCTION_SETS
    features = {f"-m{word}" for word in Path("/proc/cpuinfo").read_text().split()}
    *_, widest = (name for name, flags in INSTRUCTION_SETS.items() if features.issuperset(flags))
    native = {widest: INSTRUCTION_SETS[widest]}
    return native if wanted == "native" or widest == "baseline" else native | FALLBACK


if os.environ.get("COMPAT_SANITIZE"):
    # For .ci/sanitized. The checks that are left out would double the build's time.
    INSTRUCTION_SETS = dict([next(iter(INSTRUCTION_SETS.items()))])
    SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    FLAGS += [*SANITIZERS, "-O0", "-g1", "-D_GLIBCXX_ASSERTIONS", "-U_FORTIFY_SOURCE"]
    FLAGS += ["-fno-sanitize=null,alignment,vptr", "-fno-sanitize-address-use-after-scope"]
    FLAGS += ["--param=asan-instrumentation-with-call-threshold=0"]
    LINK_FLAGS += SANITIZERS
else:
    INSTRUCTION_SETS = chosen_sets()


class Progress:
    """Counts the compiled files on the terminal itself, since pip hides a build's output."""

    def __init__(self) -> None:
        self.done = self.total = 0
        self.lock = threading.Lock()

    def add(self, done: int = 0, total: int = 0) -> None:
        with self.lock:
            self.done += done
            self.total += total
            self.show(f" compiling {self.done}/{self.total}")

    def show(self, text: str) -> None:
        """Write after the cursor and step back, which leaves pip's own line as it is."""
        if sys.stdout.isatty():
            return
        with suppress(OSError), open("/dev/tty", "w") as terminal:
            # A job in the background must not write over the prompt.
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                terminal.write(text.ljust(PROGRESS_WIDTH) + "\b" * PROGRESS_WIDTH)


class BuildInParallel(build_ext):
    """Compiles the files of all modules from one queue, so that no core waits for another."""

    def run(self) -> None:
        # An earlier build's other modules may be of older sources, and must not be loaded.
        for name in MODULES - INSTRUCTION_SETS.keys():
            file = f"compat/backends/cpu/_kernels_{name}.abi3.so"
            Path(self.build_lib, file).unlink(missing_ok=True)
            if self.inplace:
                Path(file).unlink(missing_ok=True)
        super().run()

    def build_extensions(self) -> None:
        compile_in_turn, progress = self.compiler.compile, Progress()
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        pool = ThreadPoolExecutor(min(cores, MOST_COMPILERS))

        def compile_one(source: str, **options: Any) -> str:
            (path,) = compile_in_turn([source], **options)
            progress.add(done=1)
            return path

        def compile_side_by_side(sources: list[str], **options: Any) -> list[str]:
            progress.add(total=len(sources) + 1)
            as_header = ["-x", "c++-header"]
            job = pool.submit(compile_one, f"csrc/{HEADER}", **options, extra_preargs=as_header)
            header = Path(job.result())
            # GCC takes this for the header, because its folder is searched first.
            header = header.replace(header.with_suffix(".h.gch"))
            options["extra_preargs"] = [f"-I{header.parents[1]}", "-include", HEADER]
            try:
                return list(pool.map(partial(compile_one, **options), sources))
            finally:
                header.unlink()

        self.compiler.src_extensions = [*self.compiler.src_extensions, ".h"]
        self.compiler.language_map = {**self.compiler.language_map, ".h": "c++"}
        self.compiler.compile = compile_side_by_side
        self.parallel = len(self.extensions)
        with pool:
            super().build_extensions()
        progress.show("")

    def build_extension(self, ext: Extension) -> None:
        # The modules share their sources, so each needs its own folder for object files.
        builder = copy.copy(self)
        builder.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(builder, ext)


setup(
    cmdclass={"build_ext": BuildInParallel},
    ext_modules=[
        Extension(
            f"compat.backends.cpu._kernels_{name}",
            sources=sorted(map(str, Path("csrc").rglob("*.cpp"))),
            depends=sorted(map(str, Path("csrc").rglob("*.h"))),
            include_dirs=["csrc"],
            define_macros=[("Py_LIMITED_API", "0x030A0000"), ("MODULE_NAME", f"_kernels_{name}")],
            extra_compile_args=FLAGS + flags,
            extra_link_args=LINK_FLAGS,
            language="c++",
            py_limited_api=True,
            optional=not os.environ.get("COMPAT_MUST_COMPILE"),
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
)
