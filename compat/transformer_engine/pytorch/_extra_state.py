"""The `_extra_state` of every layer, which holds the history of delayed scaling."""

import io
import pickle
import warnings
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from compat._ops.fp8 import History
from compat._ops.transformer.linear import Fp8Plan
from compat.transformer_engine.pytorch._state import plan_for

# Transformer Engine skips a pickle that has neither globals nor its own key names.
_VERSION_KEY = "npu_compat_version"
_HISTORIES_KEY = "histories"
_VERSION = 1


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would load {module}.{name}")


class ExtraStateModule(nn.Module):
    """A layer with `matmuls` FP8 matmuls, each with a history for input, weight and gradient."""

    def __init__(self, matmuls: int = 0) -> None:
        super().__init__()
        self._histories = [History() for _ in range(3 * matmuls)]

    def _fp8_plan(self, matmul: int = 0) -> Fp8Plan | None:
        return plan_for(self._histories[3 * matmul : 3 * matmul + 3])

    def get_extra_state(self) -> Tensor:
        if all(history.is_new() for history in self._histories):
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        numbers = [history.to_numbers() for history in self._histories]
        data = pickle.dumps({_VERSION_KEY: _VERSION, _HISTORIES_KEY: numbers}, protocol=4)
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).clone()

    def set_extra_state(self, state: Any) -> None:
        self._histories = self._read_histories(state) or [History() for _ in self._histories]

    def _read_histories(self, state: Any) -> list[History] | None:
        if state is None or (isinstance(state, Tensor) and state.numel() == 0):
            return None
        try:
            data = state.detach().cpu().to(torch.uint8).numpy().tobytes()
            stored = _NumbersOnly(io.BytesIO(data)).load()
            if stored[_VERSION_KEY] == _VERSION:
                pairs = zip(stored[_HISTORIES_KEY], self._histories, strict=True)
                return [History.from_numbers(numbers) for numbers, _ in pairs]
        except Exception as error:  # Foreign bytes can make a reader raise anything.
            warnings.warn(
                f"{type(self).__name__}'s _extra_state is not this layer's in compat's format "
                f"({type(error).__name__}: {error}), so its FP8 history starts afresh",
                stacklevel=2,
            )
            return None
        raise ValueError(
            f"_extra_state has version {stored[_VERSION_KEY]}; upgrade compat to read it"
        )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """The key is optional, so that torch's own layers' checkpoints load."""
        super()._load_from_state_dict(state_dict, prefix, *args)
        missing_keys = args[2]
        if f"{prefix}_extra_state" in missing_keys:
            missing_keys.remove(f"{prefix}_extra_state")
