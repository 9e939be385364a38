"""The arguments of the grouped products: each expert's number of rows, and each expert's matrix."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from compat._base.structure import RunOnHost, Structure


class Groups(Structure):
    """Says how many consecutive rows belong to each expert. `sizes` are known on the host."""

    _STORED_AS = "expert_groups"

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = tuple(sizes)
        self._uploaded: dict[Hashable, Tensor] = {}

    def ends(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Return the running totals of the sizes, `[experts]`. They are uploaded once."""
        if (device, dtype) not in self._uploaded:
            ends = torch.tensor(list(accumulate(self.sizes)), dtype=dtype, device="cpu")
            self._uploaded[device, dtype] = ends.to(device, non_blocking=True)
        return self._uploaded[device, dtype]

    def owners(self, device: torch.device) -> Tensor:
        """Return each row's expert, as int32 `[rows]`. They are uploaded once."""
        if device not in self._uploaded:
            sizes = torch.tensor(self.sizes, dtype=torch.int32, device="cpu")
            self._uploaded[device] = torch.repeat_interleave(sizes).to(device, non_blocking=True)
        return self._uploaded[device]

    def _kind_and_sizes(self) -> tuple[Hashable, tuple[int, ...]]:
        return len(self.sizes), ()

    def _description(self) -> str:
        return f"{len(self.sizes)} groups"

    def _at_places(self, chosen: Mapping[str, Tensor]) -> "Groups":
        if "rows" not in chosen:
            return self
        owners = self.owners(chosen["rows"].device)[chosen["rows"]]
        return Groups(owners.bincount(minlength=len(self.sizes)).tolist())

    def _stored(self) -> tuple[Any, ...]:
        return self.sizes

    @classmethod
    def _restored(cls, fields: tuple[Any, ...], run_on_host: RunOnHost) -> "Groups":
        return cls(fields)


class Matrices(Structure):
    """Holds a contiguous matrix for each expert, all alike, without copying them into one tensor.

    Each of `tensors` is `[out, in]`, or `[in, out]` if they are `transposed`.
    """

    _STORED_AS = "expert_matrices"

    def __init__(self, tensors: Sequence[Tensor], transposed: bool = False) -> None:
        self.tensors, self.transposed = tuple(tensors), transposed

    @property
    def outputs(self) -> int:
        """The number of columns of a product with them."""
        return self.tensors[0].shape[1 if self.transposed else 0]

    def factors(self) -> Sequence[Tensor]:
        """Return a view `[in, out]` of each matrix."""
        return self.tensors if self.transposed else [tensor.t() for tensor in self.tensors]

    def stacked_factors(self) -> Tensor:
        """Return all of them as `[experts, in, out]`, which is a copy unless there is only one."""
        stack = torch.stack(self.tensors) if len(self.tensors) > 1 else self.tensors[0][None]
        return stack if self.transposed else stack.mT

    def _kind_and_sizes(self) -> tuple[Hashable, tuple[int, ...]]:
        return (self.tensors[0].shape, self.transposed), ()

    def _description(self) -> str:
        return f"{list(self.tensors[0].shape)}{' transposed' * self.transposed}"

    def _copied_to(self, device: torch.device | str) -> "Matrices":
        return Matrices([tensor.detach().to(device) for tensor in self.tensors], self.transposed)

    def _copied_for_a_check(self) -> "Matrices":
        return self._copied_to(self.tensors[0].device)

    def _at_places(self, chosen: Mapping[str, Tensor]) -> "Matrices":
        if "Out" not in chosen:
            return self
        axis = 1 if self.transposed else 0
        kept = [tensor.index_select(axis, chosen["Out"]) for tensor in self.tensors]
        return Matrices(kept, self.transposed)

    def _stored(self) -> tuple[Any, ...]:
        return self.tensors, self.transposed

    @classmethod
    def _restored(cls, fields: tuple[Any, ...], run_on_host: RunOnHost) -> "Matrices":
        return cls(*fields)
