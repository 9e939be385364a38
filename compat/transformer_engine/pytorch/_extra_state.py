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
    """An unpickler that refuses every global, so that a checkpoint can run no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would load {module}.{name}")


class ExtraStateModule(nn.Module):
    """A layer with `matmuls` FP8 matmuls, each with a history for input, weight and gradient."""

    def __init__(self, matmuls: int = 0) -> None:
        super().__init__()
        self._histories = [History() for _ in range(3 * matmuls)]

    def _fp8_plan(self, matmul: int = 0) -> Fp8Plan | None:
        """Return how the layer's `matmul`-th product is to be scaled now, or `None` for no FP8."""
        return plan_for(self._histories[3 * matmul : 3 * matmul + 3])

    def get_extra_state(self) -> Tensor:
        """Return the history of delayed scaling as uint8 `[bytes]`, which is empty if unused.

        `state_dict` calls this, and stores the result as `_extra_state`.
        """
        if all(history.is_new() for history in self._histories):
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        numbers = [history.to_numbers() for history in self._histories]
        data = pickle.dumps({_VERSION_KEY: _VERSION, _HISTORIES_KEY: numbers}, protocol=4)
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).clone()

    def set_extra_state(self, state: Any) -> None:
        """Restore the history of delayed scaling, as `load_state_dict` does.

        Args:
            state: What `get_extra_state` returned. `None` or an empty tensor starts the history
                afresh. So does any other format, Transformer Engine's included, with a warning.

        Raises:
            ValueError: If the state has a version that this compat does not know.
        """
        self._histories = self._read_histories(state) or [History() for _ in self._histories]

    def _read_histories(self, state: Any) -> list[History] | None:
        """Return the histories in `state`, or `None` if it has none that suit this layer."""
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
