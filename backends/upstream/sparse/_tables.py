"""spconv's tables for a geometry. spconv sees each site once, and numbers its outputs at will."""

import inspect
import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from compat.backends._shared.sparse.reach import reaches_any_output
from compat.backends._shared.sparse.repeats import first_rows
from compat.backends._shared.sparse.site_keys import site_keys
from compat.backends.geometry import Geometry
from compat.backends.upstream._libraries import spconv


@dataclass(eq=False)
class Pairs:
    """One of spconv's tables of pairs, and how its output rows map to ours.

    `parts` is what spconv returned. Our output row `i` is its `order[i]`, if they differ.
    """

    parts: tuple[Any, ...]
    order: Tensor | None

    @property
    def out_sites(self) -> Tensor:
        """The output sites, in spconv's order."""
        sites: Tensor = self.parts[0]
        return sites

    @cached_property
    def rank(self) -> Tensor:
        """Our row for each of spconv's, which is the inverse of `order`."""
        assert self.order is not None
        places = torch.arange(len(self.order), device=self.order.device)
        return torch.empty_like(places).index_copy_(0, self.order, places)


class Tables:
    """What this backend keeps of a geometry, for all the layers that share it."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry: Geometry = weakref.proxy(geometry)
        self._pairs: dict[tuple[bool, bool], Pairs] = {}

    @property
    def repeats(self) -> tuple[Tensor, Tensor] | None:
        """The first row at each site and each row's place among those, if rows share a site."""
        return first_rows(self.geometry)

    @cached_property
    def has_outputs(self) -> bool:
        """Whether any window holds an input site."""
        return reaches_any_output(self.geometry)

    def pairs(self, implicit: bool, training: bool = True) -> Pairs:
        """Return the pairs for implicit GEMM or for the native algorithm, built on first use.

        Only a submanifold has a lighter form for when it is not `training`.
        """
        light = implicit and not training and self.geometry.kind == "submanifold"
        key = (implicit, light and (implicit, False) not in self._pairs)
        if key not in self._pairs:
            self._pairs[key] = self._build(*key)
        return self._pairs[key]

    def _build(self, implicit: bool, light: bool) -> Pairs:
        geometry, window, ops = self.geometry, self.geometry.window, spconv["pytorch.ops"]
        indices = geometry.in_indices
        if self.repeats is not None:
            firsts, _ = self.repeats
            indices = indices.index_select(0, firsts)
        sizes = [
            list(part) for part in (window.size, window.stride, window.padding, window.dilation)
        ]
        subm, transposed = geometry.kind == "submanifold", geometry.kind == "transposed"
        extra = [0] * len(window.size)
        if transposed:
            plain = ops.get_deconv_output_size(list(geometry.in_shape), *sizes, extra)
            extra = [have - made for have, made in zip(geometry.out_shape, plain, strict=True)]
        algorithm = spconv["core"].ConvAlgo[_algorithm(geometry) if implicit else "Native"]
        where = indices, geometry.batch_size, list(geometry.in_shape), algorithm
        with safely_on(indices.device):
            if implicit:
                build, options = ops.get_indice_pairs_implicit_gemm, _table_options(geometry)
                parts = build(*where, *sizes, extra, subm, transposed, not light, **options)
            else:
                parts = ops.get_indice_pairs(*where, *sizes, extra, subm, transposed)
        if subm:
            return Pairs(parts, None)
        sites, *_ = parts
        order = site_keys(sites.unbind(1), (geometry.batch_size, *geometry.out_shape)).argsort()
        geometry.out_indices = sites.index_select(0, order)
        return Pairs(parts, order)


def tables_of(geometry: Geometry) -> Tables:
    """Return this backend's tables for a geometry, which keeps them."""
    return geometry.tables("upstream", Tables)


def prefers_implicit_gemm(geometry: Geometry) -> bool:
    """Tell whether a layer runs as spconv's implicit GEMM, and not as its native algorithm."""
    return geometry.in_indices.device.type == "cuda" and not is_native(geometry)


def is_native(geometry: Geometry) -> bool:
    """Tell whether a layer runs as spconv's native algorithm, even on a GPU."""
    return _algorithm(geometry) == "Native"


def _algorithm(geometry: Geometry) -> str:
    """Return the layer's algorithm if this spconv has it for the window, or else its default."""
    asked, taps = geometry._hints.algorithm, geometry.window.volume
    if taps <= 32:
        return asked or "MaskImplicitGemm"
    # Every release that has `do_sort` also has masks of more than 32 taps.
    if asked == "MaskImplicitGemm" and taps <= 128 and "do_sort" in _table_parameters():
        return asked
    return "Native"


@cache
def _table_parameters() -> frozenset[str]:
    build = spconv["pytorch.ops"].get_indice_pairs_implicit_gemm
    return frozenset(inspect.signature(build).parameters)


def _table_options(geometry: Geometry) -> dict[str, bool]:
    """Return the keywords that turn spconv's direct table off, where it is unwanted or unsafe.

    spconv sizes that table without regard to dilation, and hangs when it is full.
    """
    window = geometry.window
    fits = all(math.gcd(*pair) == 1 for pair in zip(window.stride, window.dilation, strict=True))
    if (fits and geometry._hints.direct_table) or "direct_table" not in _table_parameters():
        return {}
    return {"direct_table": False}


# The thread that left first would undo the changes below for the others.
_one_thread_on_the_cpu = threading.RLock()


@contextmanager
def safely_on(device: torch.device) -> Iterator[None]:
    """Make spconv's calls safe on a device, for the length of a `with` block.

    spconv uses the current GPU. On a CPU its threads race, and it asks for a CUDA stream.
    """
    if device.type == "cuda":
        with torch.cuda.device(device):
            yield
        return
    with _one_thread_on_the_cpu:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with patch.object(spconv["pytorch.ops"], "get_current_stream", lambda: 0):
                yield
        finally:
            torch.set_num_threads(threads)


def in_our_order(output: Tensor, pairs: Pairs) -> Tensor:
    """Return spconv's output rows, sorted by site as every backend's are."""
    return output if pairs.order is None else output.index_select(0, pairs.order)
