"""Builds csrc/ once for each instruction set. Without a compiler the install still succeeds."""

import copy
import os
import platform
from pathlib import Path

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

if os.environ.get("COMPAT_SANITIZE"):
    # For .ci/sanitized. The checks that are left out would double the build's time.
    INSTRUCTION_SETS = dict([next(iter(INSTRUCTION_SETS.items()))])
    SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    FLAGS += [*SANITIZERS, "-O0", "-g1", "-D_GLIBCXX_ASSERTIONS", "-U_FORTIFY_SOURCE"]
    FLAGS += ["-fno-sanitize=null,alignment,vptr", "-fno-sanitize-address-use-after-scope"]
    FLAGS += ["--param=asan-instrumentation-with-call-threshold=0"]
    LINK_FLAGS += SANITIZERS


class BuildEachApart(build_ext):
    """The modules share their sources, so each needs its own folder for object files."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extension(self, ext: Extension) -> None:
        builder = copy.copy(self)
        builder.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(builder, ext)


setup(
    cmdclass={"build_ext": BuildEachApart},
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
