"""Lists the samples that each kernel declines. Run it to write `declines.txt` again:

    PYTHONPATH=.:tests/stand_ins python tests/backends/ascend/simulated/declines.py

It asks for each kernel's refusal and runs none, so it needs neither Triton nor a vendor's package.
"""

import runpy
from collections import defaultdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch_npu import simulator

import compat
from compat._ops import all_ops
from compat.backends.upstream import _mmcv_launch
from compat.backends.upstream._libraries import mmcv, spconv
from compat.dispatch import Draw, backends
from compat.dispatch._bound_kernel import bound_kernel

TABLE = Path(__file__).with_name("declines.txt")
HEADER = "# The samples that each kernel declines, by reason. `declines.py` writes this file.\n"
CHIPS = ("Ascend910B1", "Ascend910_9391", "Ascend950PR_9599")


class _Dispatched(Exception):
    pass


@cache
def _kernel_arguments(op, sample, dtype, device):
    def stop(*args, unchecked=False, on=""):
        if unchecked:  # The op then checks its indices, and dispatches again.
            return None, {}
        raise _Dispatched(*args)

    with compat.use_backend("reference"):
        given = op.samples[sample](Draw(dtype, device))
        try:
            with patch.object(op, "select", stop):
                op.function(*given)
        except _Dispatched as call:
            return call.args
    raise AssertionError(f"{op.name}'s sample {sample} reaches no kernel")


def _name(dtype):
    return str(dtype).removeprefix("torch.")


def _lines(op, kernel, device):
    """No accelerator's kernel takes float64, so it is left out."""
    dtypes = [dtype for dtype in op.dtypes if dtype != torch.float64]
    by_reason = defaultdict(lambda: defaultdict(list))
    for sample in op.samples:
        for dtype in dtypes:
            if reason := kernel.refusal(*_kernel_arguments(op, sample, dtype, device)):
                by_reason[reason][sample].append(dtype)
    for reason, declined in sorted(by_reason.items()):
        samples = [
            sample if some == dtypes else f"{sample} ({' '.join(map(_name, some))})"
            for sample, some in declined.items()
        ]
        listed = "every sample" if samples == list(op.samples) else ", ".join(samples)
        yield f"{op.name:<31} {listed}: {reason}\n"


def _section(title, backend, device, wanted=lambda kernel: True):
    lines = [
        line
        for name, kernel in sorted(backends()[backend].kernels.items())
        if wanted(kernel) and bound_kernel(name, backend).may_refuse
        for line in _lines(all_ops()[name], bound_kernel(name, backend), device)
    ]
    return f"\n[{title}]\n{''.join(lines)}"


def _upstream():
    here = Path(__file__).parent
    for_the_npu = runpy.run_path(str(here / "test_mmcv_build.py"))
    with TemporaryDirectory() as folder, patch.dict(vars(mmcv), reason=None):
        names = [*for_the_npu["FUNCTIONS"], for_the_npu["NEWER_ATTENTION"]]
        build = for_the_npu["Build"](Path(folder, "_ext.so"), names)
        with patch.object(mmcv, "_modules", {"_ext": build}):
            served = [backends()["upstream"].kernels[op] for op in for_the_npu["SERVED"]]
            yield _section("upstream, with mmcv for an NPU", "upstream", "npu", served.__contains__)
        with (
            patch.object(mmcv, "_modules", {"_ext": for_the_npu["STAND_IN"]["Strict"]()}),
            patch.object(_mmcv_launch, "GPU_TYPES", {"cpu"}),
        ):
            # The other libraries have no stand-in here.
            yield _section(
                "upstream, with spconv and mmcv for a GPU",
                "upstream",
                "cpu",
                lambda kernel: kernel.needs in (mmcv, spconv),
            )


def table():
    sections = [_section(name, name, "cpu") for name in ("cpu", "triton")]
    sections += [_section("portable", "portable", "npu"), *_upstream()]
    for chip in CHIPS:
        with simulator.chip(chip):
            _kernel_arguments.cache_clear()  # A geometry keeps its tables.
            sections.append(_section(f"ascend, on an {chip}", "ascend", "npu"))
    _kernel_arguments.cache_clear()
    return HEADER + "".join(sections)


if __name__ == "__main__":
    TABLE.write_text(table())
