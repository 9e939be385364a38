"""Stands in for `torch.cuda` and its kin in a program that runs on the CPU."""

from typing import Any

import torch

from compat.migration._run._surface import (
    _data_parallel,
    _devices,
    _memory,
    _neutral,
    _streams,
    _tuning,
)
from compat.migration._run._surface._names import keep, refuse_the_rest, stand_in

_TYPES = "BFloat16 Bool Byte Char ComplexDouble ComplexFloat Double Float Half Int Long Short"
_RANDOM = """
    get_rng_state get_rng_state_all initial_seed manual_seed manual_seed_all seed seed_all
    set_rng_state set_rng_state_all
"""


class TensorType(type):
    """The metaclass of the stand-ins for types such as `torch.BoolTensor` and `torch.cuda`'s.

    Torch's own cannot be made to note a place. The GPU's and the host's are apart, since mmengine
    takes apart a `Union` of the two.
    """

    real: Any

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        return cls.real(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.real)


def stand_in_for_cuda() -> None:
    """Replace the parts of torch that need a GPU, or make them raise an error that says so."""
    _stand_in_for_types()
    _devices.stand_in_for_devices()
    _streams.stand_in_for_streams()
    _memory.stand_in_for_memory()
    _tuning.stand_in_for_profilers()
    _tuning.stand_in_for_switches()
    _neutral.stand_in_for_the_accelerator()
    _neutral.drop_options_for_a_gpu()
    _data_parallel.stand_in_for_several_gpus()
    if torch.distributed.is_available():
        from compat.migration._run._surface import _collectives, _sharding

        _collectives.stand_in_for_nccl()
        _sharding.stand_in_for_sharding()
    # Random numbers and autocast have modules of their own here.
    keep("torch.cuda.random", _RANDOM)
    keep("torch.cuda.amp.autocast_mode", "autocast custom_bwd custom_fwd")
    keep("torch.cuda.amp.grad_scaler", "GradScaler")
    keep("torch.cuda.amp.common", "amp_definitely_not_available")
    refuse_the_rest()


def _stand_in_for_types() -> None:
    tensors = [f"{kind}Tensor" for kind in _TYPES.split()]
    storages = [f"{kind}Storage" for kind in _TYPES.split()]
    # Torch has no complex types for the host.
    real = {name: getattr(torch, name) for name in tensors if hasattr(torch, name)}
    vars(torch).update(_types_in("torch", real))
    stand_in(
        torch.cuda,
        **_types_in("torch.cuda", dict.fromkeys(tensors) | real),
        **{name: getattr(torch, name) for name in storages if hasattr(torch, name)},
    )
    sparse = {name: getattr(torch.sparse, name) for name in tensors if hasattr(torch.sparse, name)}
    stand_in(torch.cuda.sparse, **sparse)


def _types_in(module: str, real: dict[str, Any]) -> dict[str, TensorType]:
    return {name: TensorType(name, (), {"__module__": module, "real": real[name]}) for name in real}
