"""The matrix product that `Linear` and `LayerNormLinear` share."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from compat._ops.transformer.collectives import share_of
from compat._ops.transformer.linear import Parallel
from compat.transformer_engine._missing import refuse
from compat.transformer_engine.pytorch._parameters import Initializer
from compat.transformer_engine.pytorch.module.base import TransformerEngineBaseModule, joined

Split = Sequence[str] | Mapping[str, int] | None


class SplitLinear(TransformerEngineBaseModule):
    """A layer with one matmul, whose weight's rows may be stored as several named parameters."""

    ub_name: str | None = None

    def _add_linear(
        self,
        in_features: int,
        out_features: int,
        mode: str | None,
        split: Split,
        fill: Initializer | None,
    ) -> None:
        """Register this rank's share of the weights and biases, and fill every parameter."""
        if mode not in (None, "column", "row"):
            raise ValueError(f"parallel_mode must be None, 'column' or 'row', not {mode!r}")
        self.parallel_mode = mode
        ranks_in = self.tp_size if mode == "row" else 1
        ranks_out = self.tp_size if mode == "column" else 1
        self.in_features = share_of("in_features", in_features, ranks_in)
        self.out_features = share_of("out_features", out_features, ranks_out)
        parts = _rows_by_prefix(split, out_features)
        self.weight_names = [f"{prefix}weight" for prefix in parts]
        self.bias_names = [f"{prefix}bias" for prefix in parts]
        self.parameter_split_sizes = [
            share_of("a part of parameters_split", rows, ranks_out) for rows in parts.values()
        ]
        for name, rows in zip(self.weight_names, self.parameter_split_sizes, strict=True):
            self._add_weight(name, rows, self.in_features, fill, mode)
        for name, rows in zip(self.bias_names, self.parameter_split_sizes, strict=True):
            self._add_bias(name, rows, mode)
        self._initialize_unless_meta()

    def _project(
        self, x: Tensor, parallel: Parallel, is_first_microbatch: bool | None, in_fp8: object
    ) -> tuple[Tensor, Tensor]:
        """Return the product, with the bias added unless it is to be returned, and the bias."""
        if in_fp8:
            refuse("fp8_output and fp8_grad")
        (weights,) = self._weights_by_matmul()
        bias = joined([getattr(self, name) for name in self.bias_names])
        applied = bias if self.apply_bias else None
        return self._multiply(x, weights, applied, parallel, is_first_microbatch), bias

    def _weights_by_matmul(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in self.weight_names]]

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


def _rows_by_prefix(split: Split, rows: int) -> dict[str, int]:
    """Return the prefix of each part's parameter names, with that part's number of rows."""
    if split is None:
        return {"": rows}
    if isinstance(split, str) or not all(isinstance(name, str) for name in split):
        raise TypeError(f"parameters_split must be names, or a dict of name to rows: {split!r}")
    sizes = split if isinstance(split, Mapping) else {name: rows // len(split) for name in split}
    parts = {f"{name.rstrip('_')}_": size for name, size in sizes.items()}
    if not parts or sum(parts.values()) != rows:
        raise ValueError(f"parameters_split {split!r} does not add up to out_features, {rows}")
    return parts
