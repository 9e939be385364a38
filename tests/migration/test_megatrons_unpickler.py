"""Megatron reads a grouped layer's FP8 state with an unpickler that knows only some classes."""

import io
import pickle
import sys
from types import SimpleNamespace

import pytest
import torch

import compat.transformer_engine.pytorch as te
from compat.migration._libraries.transformer_engine import MANIFEST
from compat.transformer_engine.common.recipe import DelayedScaling

MODULE = "megatron.core.safe_globals"
(HOOK,) = [hook for hook in MANIFEST.after_import if hook.module == MODULE]


def test_it_is_told_our_recipes_path(monkeypatch):
    class SafeUnpickler(pickle.Unpickler):
        _SAFE_CLASSES = frozenset(
            [
                ("collections", "OrderedDict"),
                ("torch._utils", "_rebuild_tensor_v2"),
                ("torch.storage", "_load_from_bytes"),
            ]
        )

        def find_class(self, module, name):
            if (module, name) not in self._SAFE_CLASSES:
                raise pickle.UnpicklingError(name)
            return super().find_class(module, name)

    layer, recipe = te.GroupedLinear(2, 4, 4), DelayedScaling(amax_history_len=3)
    with te.autocast(recipe=recipe):
        layer(torch.ones(2, 4), [1, 1])
    state = layer.get_extra_state().numpy().tobytes()
    with pytest.raises(pickle.UnpicklingError, match="DelayedScaling"):
        SafeUnpickler(io.BytesIO(state)).load()
    monkeypatch.setitem(sys.modules, MODULE, SimpleNamespace(SafeUnpickler=SafeUnpickler))
    HOOK.action()
    assert SafeUnpickler(io.BytesIO(state)).load()["recipe"] == recipe


def test_a_release_without_it_is_left_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, MODULE, module := SimpleNamespace())
    HOOK.action()
    assert vars(module) == {}
