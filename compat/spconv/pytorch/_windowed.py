"""What convolutions and pools share: a window, a key, and the count of output rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from compat._base.errors import BadValueError
from compat._base.exporting import is_exporting_to_onnx
from compat._ops import sparse
from compat._ops.sparse import Geometry, Window
from compat.spconv import constants
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch._keys import (
    ImplicitGemmLayerRecord,
    LayerRecord,
    can_reuse_for_submanifold,
)
from compat.spconv.pytorch.core import SparseConvTensor
from compat.spconv.pytorch.modules import SparseModule

_VOXEL_COUNT = "max_num_voxels_during_training"

GeometryBuilder = Callable[..., Geometry]


class WindowedModule(SparseModule):
    """The base of convolutions and pools, which slide a window over a sparse tensor."""

    # `algo` cannot tell a choice from its default, and old pickles lack this.
    _chosen_algorithm: str | None = None

    def __init__(
        self,
        window: Window,
        subm: bool,
        indice_key: str | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.ndim = len(window.size)
        self.kernel_size = list(window.size)
        self.stride = list(window.stride)
        self.padding = list(window.padding)
        self.dilation = list(window.dilation)
        self.subm = subm
        self.indice_key = indice_key
        self.algo = ConvAlgo.Native if algo is None else algo
        self._chosen_algorithm = getattr(algo, "name", None)
        self.record_voxel_count = record_voxel_count

    def get_max_num_voxels(self) -> Tensor | None:
        """Return the most output rows of any call, as int32 `[1]`, or `None` if not recorded.

        A layer records them if it has `record_voxel_count` and is neither submanifold nor inverse.
        """
        return self._buffers.get(_VOXEL_COUNT)

    def extra_repr(self) -> str:
        key = "" if self.indice_key is None else f", indice_key={self.indice_key!r}"
        return (
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}{key}"
        )

    def _add_voxel_count(self, device: torch.device | str | None = None) -> None:
        """Register the buffer that holds the most output rows seen."""
        self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32, device=device))
        # A hook, because mmdet3d replaces SparseModule._load_from_state_dict.
        nn.Module.register_load_state_dict_pre_hook(self, _supply_voxel_count)

    def _count_voxels(self, output: SparseConvTensor) -> None:
        """Raise the recorded count, if there is one, to this output's number of rows."""
        most = self.get_max_num_voxels()
        if most is not None and not is_exporting_to_onnx():
            most.clamp_(min=output.indices.shape[0])

    def _run_over_window(
        self, input: SparseConvTensor, build: GeometryBuilder, compute: Callable[[Geometry], Tensor]
    ) -> SparseConvTensor:
        """Build or reuse the layer's geometry, `compute` features over it, and return the output.

        The output's sites are read last, since a vendor's kernel finds them as it computes.
        """
        key, window = self.indice_key, sparse.window_of(self)
        extent = input._extent()
        stored = input.find_indice_pair(key)
        if stored is not None and not self.subm:
            raise BadValueError(
                f"indice_key {key!r} is already taken by an earlier layer, "
                "and only submanifold and inverse layers can use a key again"
            )
        fits = stored is not None and can_reuse_for_submanifold(
            key, stored, window, input.indices, *extent
        )
        if not (fits and isinstance(stored, LayerRecord)):
            carried = input._carried
            if isinstance(stored, LayerRecord):
                carried = sparse.carried_by_key(stored._geometry._in_sites, carried)
            geometry = build(input.indices, *extent, window, carried=carried)
            geometry._hints = sparse.Hints(
                self._chosen_algorithm,
                bool(constants.SPCONV_USE_DIRECT_TABLE),
                bool(constants.SPCONV_ALLOW_TF32),
            )
            # By name, since `algo` may be the real spconv's, or any other value.
            implicit = getattr(self.algo, "name", "").endswith("ImplicitGemm")
            record = ImplicitGemmLayerRecord if implicit else LayerRecord
            stored = record(geometry, input.indices, self.algo)
        output = input.replace_feature(compute(stored._geometry))
        indices = stored._inputs.pass_on(input.indices) if self.subm else stored.out_indices
        output._place(indices, stored._geometry._out_sites)
        output.spatial_shape = stored.out_spatial_shape
        output.indice_dict = dict(input.indice_dict)
        if key is not None:
            output.indice_dict[key] = stored
        return output


def _supply_voxel_count(module: object, state: dict[str, Any], prefix: str, *_: object) -> None:
    """Add a count of 0 to a checkpoint that lacks one, so that it loads.

    Pickled layers refer to this function by name.
    """
    state.setdefault(prefix + _VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
