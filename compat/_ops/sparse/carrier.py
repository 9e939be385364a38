"""The base of every facade's sparse tensor, which hands checked sites from layer to layer."""

from typing import Any

from torch import Tensor

from compat._base.compiling import count_of_edits
from compat._ops.sparse.sites import Carried
from compat.backends._shared.sparse.sites import Sites


class SiteCarrier:
    """A sparse tensor that carries its checked sites from the layer that made it to the next."""

    indices: Tensor
    _carried: Carried | None = None

    def _place(self, indices: Tensor, sites: Sites) -> None:
        """Set `indices`, which equal `sites` until the user edits or replaces them."""
        self.indices = indices
        self._carried = Carried(sites, indices, count_of_edits(indices))

    def __getstate__(self) -> dict[str, Any]:
        # It is a cache, and a copied tensor's count of edits starts again.
        return {name: value for name, value in vars(self).items() if name != "_carried"}
