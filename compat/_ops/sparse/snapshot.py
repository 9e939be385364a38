"""Tells whether a caller's `indices` still are the sites that a geometry was built on."""

from typing import Any

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat._base.torch_private import write_count
from compat._ops._checks.tensors import check_integer


def same_sites(left: Tensor, right: Tensor) -> bool:
    """Tell whether two tensors of indices hold the same rows in order, on the same device."""
    if left is right:
        return True
    if is_exporting_to_onnx():  # The sample's values say nothing of those to come.
        return False
    if left.shape != right.shape or left.device != right.device:
        return False
    dtype = torch.promote_types(left.dtype, right.dtype)
    return torch.equal(left.to(dtype), right.to(dtype))


def counted_copy(indices: Tensor) -> Tensor:
    """Return a copy whose edits torch counts, as it does not for one made in inference mode."""
    if torch.is_inference_mode_enabled():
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

    def matches(self, indices: Tensor) -> bool:
        """Tell whether `indices` equals the sites. Only the unedited twin is not compared."""
        if indices is self._unedited_twin():
            return True
        check_integer("indices", indices)
        if not same_sites(self._sites, indices):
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
        plain = plain_indices(indices)
        # Off the CPU, each later layer would wait to compare an inference tensor.
        passed = counted_copy(plain) if plain.is_inference() and not plain.is_cpu else plain
        self._remember(passed)
        return passed

    def _remember(self, twin: Tensor) -> None:
        # An inference tensor has no version counter, so an edit would go unseen.
        self._twin = None if twin.is_inference() else (twin, write_count(twin))

    def _unedited_twin(self) -> Tensor | None:
        if self._twin is None:
            return None
        twin, version = self._twin
        return twin if write_count(twin) == version else None

    def __getstate__(self) -> dict[str, Any]:
        # A copied tensor's version counter starts again.
        return {**self.__dict__, "_twin": None}
