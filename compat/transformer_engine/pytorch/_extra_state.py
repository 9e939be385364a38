"""The `_extra_state` of every layer, which holds the history of delayed scaling."""

import pickle
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from compat._ops.fp8 import History
from compat._ops.transformer.linear import Fp8Plan
from compat.transformer_engine.pytorch._data_pickles import load_data
from compat.transformer_engine.pytorch._grouped_state import VARIABLES_KEY, grouped_histories
from compat.transformer_engine.pytorch._original import warn_once_of_the_original
from compat.transformer_engine.pytorch._state import plan_for

# Transformer Engine skips a pickle that has neither globals nor its own key names.
_VERSION_KEY = "npu_compat_version"
_HISTORIES_KEY = "histories"
_VERSION = 1
VERSION_MARK = {_VERSION_KEY: _VERSION}


class ExtraStateModule(nn.Module):
    """A layer with `matmuls` FP8 matmuls, each with a history for input, weight and gradient."""

    def __init__(self, matmuls: int = 0) -> None:
        super().__init__()
        self._histories = [History() for _ in range(3 * matmuls)]
        if matmuls:
            warn_once_of_the_original()

    def _fp8_plan(self, matmul: int = 0) -> Fp8Plan | None:
        """Return how the layer's `matmul`-th product is to be scaled now, or `None` for no FP8."""
        return plan_for(self._histories[3 * matmul : 3 * matmul + 3], self.training)

    def get_extra_state(self) -> Tensor:
        """Return the history of delayed scaling as uint8 `[bytes]`, which is empty if unused.

        `state_dict` calls this, and stores the result as `_extra_state`.
        """
        stored = self._state_to_pickle()
        if stored is None:
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        data = pickle.dumps(stored, protocol=4)
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).clone()

    def _state_to_pickle(self) -> dict[str, Any] | None:
        if all(history.is_new() for history in self._histories):
            return None
        numbers = [history.to_numbers() for history in self._histories]
        return {**VERSION_MARK, _HISTORIES_KEY: numbers}

    def set_extra_state(self, state: Any) -> None:
        """Restore the history of delayed scaling, as `load_state_dict` does.

        Args:
            state: What `get_extra_state` returned. `None` or an empty tensor starts the history
                afresh. So does any other format, Transformer Engine's included, with a warning.

        Raises:
            ValueError: If the state has a version that this compat does not know.
        """
        self._histories[:] = self._read_histories(state) or [History() for _ in self._histories]

    def _read_histories(self, state: Any) -> list[History] | None:
        """Return the histories in `state`, or `None` if it has none that suit this layer."""
        if state is None or (isinstance(state, Tensor) and state.numel() == 0):
            return None
        try:
            data = state.detach().cpu().to(torch.uint8).numpy().tobytes()
            stored = load_data(data)
            version = stored.get(VARIABLES_KEY, stored)[_VERSION_KEY]
            if version == _VERSION:
                return self._histories_in(stored)
        except Exception as error:  # Foreign bytes can make a reader raise anything.
            warnings.warn(
                f"{type(self).__name__}'s _extra_state is not this layer's in compat's format "
                f"({type(error).__name__}: {error}), so its FP8 history starts afresh",
                stacklevel=2,
            )
            return None
        raise ValueError(f"_extra_state has version {version}; upgrade compat to read it")

    def _histories_in(self, stored: dict[str, Any]) -> list[History] | None:
        if VARIABLES_KEY in stored:
            histories = grouped_histories(stored)
        else:
            histories = [History.from_numbers(numbers) for numbers in stored[_HISTORIES_KEY]]
        if histories is not None and len(histories) != len(self._histories):
            raise ValueError(f"it has {len(histories)} histories, not {len(self._histories)}")
        return histories

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        *args: Any,
    ) -> None:
        """Load as usual but with `_extra_state` optional, so that torch's checkpoints load."""
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *args
        )
        if f"{prefix}_extra_state" in missing_keys:
            missing_keys.remove(f"{prefix}_extra_state")
