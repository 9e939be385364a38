"""Builds csrc/ once for each instruction set. Without a compiler the install still succeeds."""

import copy
import os
import platform
from concurrent.futures import ThreadPoolExecutor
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
LINK_FLAGS = ["-fopenmp"]
MOST_COMPILERS = 8  # Each takes up to half a GiB.

if os.environ.get("COMPAT_SANITIZE"):
    # For .ci/sanitized. The checks that are left out would double the build's time.
    INSTRUCTION_SETS = dict([next(iter(INSTRUCTION_SETS.items()))])
    SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    FLAGS += [*SANITIZERS, "-O0", "-g1", "-D_GLIBCXX_ASSERTIONS", "-U_FORTIFY_SOURCE"]
    FLAGS += ["-fno-sanitize=null,alignment,vptr", "-fno-sanitize-address-use-after-scope"]
    FLAGS += ["--param=asan-instrumentation-with-call-threshold=0"]
    LINK_FLAGS += SANITIZERS


class BuildInParallel(build_ext):
    """Builds one module after another, and compiles each one's files side by side."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_side_by_side(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_COMPILERS)) as pool:
                objects = pool.map(lambda source: compile_in_turn([source], **options), sources)
                return [path for (path,) in objects]

        self.compiler.compile = compile_side_by_side
        super().build_extensions()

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
            optional=True,
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
)
