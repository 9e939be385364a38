"""Tells whether a caller's `indices` still are the sites that a geometry was built on."""

from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import count_of_edits
from compat._base.errors import BadValueError
from compat._base.exporting import is_exporting_to_onnx
from compat._base.torch_private import write_count
from compat._ops._checks.tensors import check_integer
from compat._ops.sparse._graph_sites import at_same_sites
from compat._ops.sparse._site_checks import equal_sites


def same_sites(left: Tensor, right: Tensor, *, may_miss: bool = False) -> bool:
    """Tell whether two tensors of indices hold the same rows in order, on the same device.

    A caller for which "no" is always safe says `may_miss`. A compiled program then stays whole.
    """
    if left is right:
        return True
    # The sample's values say nothing of those to come.
    if is_exporting_to_onnx() or (may_miss and torch.compiler.is_compiling()):
        return False
    return equal_sites(left, right)


def require_same_sites(features: Tensor, left: Tensor, right: Tensor, message: str) -> Tensor:
    """Return `features`, for indices that `same_sites` did not find equal, or raise `message`.

    A compiled program compares them as it runs, and an ONNX graph has no checks.
    """
    if is_exporting_to_onnx():
        return features
    if torch.compiler.is_compiling():
        return at_same_sites(features, left, right, message)
    raise BadValueError(message)


def counted_copy(indices: Tensor) -> Tensor:
    """Return a copy whose edits torch counts, as it does not for one made in inference mode."""
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return indices.clone()
    return indices.clone()


def plain_indices(indices: Tensor) -> Tensor:
    """Return checked indices as contiguous int32: the same tensor, if it is so already."""
    return indices.to(torch.int32).contiguous()


class SiteSnapshot:
    """A geometry's own sites, and the caller's tensor that was last known to equal them."""

    def __init__(self, sites: Tensor, twin: Tensor | None = None) -> None:
        self._sites = sites
        self._twin: tuple[Tensor, int] | None = None
        if twin is not None:
            self._remember(twin)

    def matches(self, indices: Tensor, *, may_miss: bool = False) -> bool:
        """Tell whether `indices` equals the sites. Only the unedited twin is not compared."""
        if indices is self._unedited_twin():
            return True
        check_integer("indices", indices)
        if not same_sites(self._sites, indices, may_miss=may_miss):
            return False
        self._remember(indices)
        return True

    def share(self) -> Tensor:
        """Return the sites, in a tensor that the caller may edit."""
        twin = self._unedited_twin()
        shared = counted_copy(self._sites) if twin is None else plain_indices(twin)
        if shared is not twin:
            self._remember(shared)
        return shared

    def pass_on(self, indices: Tensor) -> Tensor:
        """Return matching `indices` for a layer's output: the same tensor, wherever it can be."""
        if torch.compiler.is_dynamo_compiling():  # The next layer then need not compare them.
            return self.share()
        plain = plain_indices(indices)
        # Off the CPU, each later layer would wait to compare an inference tensor.
        passed = counted_copy(plain) if plain.is_inference() and not plain.is_cpu else plain
        self._remember(passed)
        return passed

    def _remember(self, twin: Tensor) -> None:
        edits = count_of_edits(twin)
        self._twin = None if edits is None else (twin, edits)

    def _unedited_twin(self) -> Tensor | None:
        if torch.compiler.is_dynamo_compiling() or self._twin is None:
            return None
        twin, version = self._twin
        return twin if write_count(twin) == version else None

    def __getstate__(self) -> dict[str, Any]:
        # A copied tensor's version counter starts again.
        return {**self.__dict__, "_twin": None}
