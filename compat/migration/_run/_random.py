"""Keeps the GPU's random numbers apart from the host's in a program that runs on the CPU.

Torch's real default generator plays the GPU's, so that it serves dropout, attention, compiled code
and every other draw that Python cannot reach. The host's draws are handed a second generator.
"""

import hashlib
import struct
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import WeightedRandomSampler, random_split

from compat._base.torch_private import (
    Generator,
    is_in_backward,
    is_recording_a_graph,
    plain_storage,
    run_lazy_cuda_calls_at_once,
)
from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._places import DEVICES, ON_THE_GPU, Place, note_place, place_of
from compat.migration._run._wrapping import Args, Function, Kwargs, wrap

_IN_PLACE = "bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_"
_CUDA_STATE_BYTES = 16  # A seed and an offset.
# The device in a pickle of the GPU's generator. Without compat, it loads as one of the CPU's.
PICKLED_GPU = "cpu:0"
_real = torch.default_generator
_host = Generator()


def _seeded_state(seed: int, offset: int = 0) -> Tensor:
    """Return a state that reports `seed`, and whose numbers are not the host's for that seed."""
    seed = Generator().manual_seed(seed).initial_seed()  # It checks the range, and drops the sign.
    digest = hashlib.sha256(struct.pack("=QQ", seed, offset)).digest()
    state = Generator().manual_seed(int.from_bytes(digest[:4], "little")).get_state()
    for index, byte in enumerate(struct.pack("=Q", seed)):  # A state starts with its seed.
        state[index] = byte
    return state


class GpuGenerator(Generator):
    """Stands for `torch.Generator("cuda")`."""

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return DEVICES[Place.GPU]

    def manual_seed(self, seed: int) -> Any:
        return self.set_state(_seeded_state(seed))

    def seed(self) -> int:
        self.manual_seed(Generator().seed())
        return self.initial_seed()

    def set_state(self, new_state: Tensor) -> Any:
        return super().set_state(_usable_state(new_state))

    def clone_state(self) -> Any:
        return GpuGenerator().set_state(self.get_state())

    def __reduce__(self) -> Any:
        return torch.Generator, (PICKLED_GPU,), (self.initial_seed(), None, self.get_state())

    def graphsafe_get_state(self) -> Any:
        return self.clone_state()

    def graphsafe_set_state(self, state: Any) -> Any:
        return self.set_state(state.get_state())


class _DefaultGpuGenerator(GpuGenerator):
    """Stands for the GPU's default generator, whose state is that of torch's real default one."""

    def get_state(self) -> Tensor:
        return _real.get_state()

    def set_state(self, new_state: Tensor) -> Any:
        _real.set_state(_usable_state(new_state))
        return self

    def initial_seed(self) -> int:
        return _real.initial_seed()


class _SameForEveryIndex(tuple[Any, ...]):
    """Stands for `torch.cuda.default_generators`, which a rank indexes by its own number."""

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index if isinstance(index, slice) else 0)


_gpu = _DefaultGpuGenerator()


def _usable_state(state: Tensor) -> Tensor:
    """Return a state that the CPU takes, even for one that a real GPU saved in a checkpoint."""
    if isinstance(state, Tensor) and state.numel() == _CUDA_STATE_BYTES:
        return _seeded_state(*struct.unpack("=QQ", bytes(state.tolist())))
    return state


def stand_in_for_the_generator() -> None:
    """Give the host and the GPU a generator each, and replace the functions that reach them."""
    _host.set_state(_real.get_state())
    _gpu.manual_seed(_host.initial_seed())
    for home in (torch, torch.random):
        vars(home)["default_generator"] = _host
    wrap(torch.random, "get_rng_state", _wrap_get_state)
    wrap(torch.random, "set_rng_state", _wrap_set_state)
    vars(torch).update(
        get_rng_state=torch.random.get_rng_state, set_rng_state=torch.random.set_rng_state
    )
    for name, function in _CUDA_FUNCTIONS.items():
        vars(torch.cuda)[name] = vars(torch.cuda.random)[name] = function
    vars(torch.cuda)["default_generators"] = _SameForEveryIndex([_gpu])
    run_lazy_cuda_calls_at_once()
    wrap(Tensor, _IN_PLACE, _wrap_fill)
    wrap(Tensor, "bernoulli multinomial", _wrap_sampler)
    wrap(torch, "bernoulli binomial multinomial poisson", _wrap_sampler)
    # Ranks that share the host's seed must agree on their data, whatever their GPUs' seeds are.
    random_split.__defaults__ = (_host,)
    wrap(WeightedRandomSampler, "__init__", _wrap_weighted_sampler)


def draw(function: Function, args: Args, kwargs: Kwargs, on_the_host: bool) -> Any:
    """Call a random function of torch, with the default generator of the host or of the GPU."""
    generator = kwargs.get("generator")
    if generator is _gpu:
        del kwargs["generator"]
    elif generator is None and on_the_host and not is_recording_a_graph():
        if function.__name__.endswith("_like"):
            return _draw_like(function.__name__, *args, **kwargs)
        kwargs["generator"] = _host
    return function(*args, **kwargs)


def _draw_like(name: str, input: Tensor, *bounds: Any, **options: Any) -> Tensor:
    """Return the host's `rand_like` or one of its kin, which take no generator in torch 2.6."""
    options.pop("generator", None)
    bounds += tuple(options.pop(key) for key in ("low", "high") if key in options)
    fill = {"rand_like": "uniform_", "randn_like": "normal_", "randint_like": "random_"}[name]
    result = torch.empty_like(input, **options)
    getattr(result.detach(), fill)(*map(int, bounds), generator=_host)
    return result


def _wrap_fill(original: Function) -> Function:
    def fill(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        # An unknown tensor here is mostly a new weight that has not been moved yet.
        on_the_host = place_of(self) not in ON_THE_GPU
        return draw(original, (self, *args), kwargs, on_the_host)

    return fill


def _wrap_sampler(original: Function) -> Function:
    def sample(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("input")
        on_the_host = isinstance(first, Tensor) and place_of(first) is Place.HOST
        return draw(original, args, kwargs, on_the_host)

    return sample


def _wrap_weighted_sampler(original: Function) -> Function:
    def __init__(self: WeightedRandomSampler, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if place_of(self.weights) is Place.UNKNOWN:
            note_place(self.weights, Place.HOST)

    return __init__


def _wrap_get_state(original: Function) -> Function:
    def get_rng_state() -> Any:
        state, gpu_state = original(), _real.get_state()
        # The tensor's attributes survive pickling, and the storage's survive `detach`.
        state.compat_gpu_state = plain_storage(state).compat_gpu_state = gpu_state
        return state

    return get_rng_state


def _wrap_set_state(original: Function) -> Function:
    def set_rng_state(new_state: Tensor) -> None:
        original(new_state)
        # Libraries and recomputations see only CPU tensors, and take the host's state for all.
        if is_in_backward() or not caller_is_the_program():
            for holder in (new_state, plain_storage(new_state)):
                if hasattr(holder, "compat_gpu_state"):
                    _real.set_state(holder.compat_gpu_state)

    return set_rng_state


def _manual_seed(seed: int) -> None:
    _gpu.manual_seed(int(seed))


def _seed() -> None:
    _gpu.seed()


def _set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    _gpu.set_state(new_state)


def _set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for state in list(new_states)[:1]:
        _gpu.set_state(state)


# Each name has its own function, since dynamo refuses one under two of torch's names.
_CUDA_FUNCTIONS: dict[str, Function] = {
    "get_rng_state": lambda device="cuda": _gpu.get_state(),
    "get_rng_state_all": lambda: [_gpu.get_state()],
    "set_rng_state": _set_rng_state,
    "set_rng_state_all": _set_rng_state_all,
    "manual_seed": _manual_seed,
    "manual_seed_all": lambda seed: _manual_seed(seed),
    "seed": _seed,
    "seed_all": lambda: _seed(),
    "initial_seed": lambda: _gpu.initial_seed(),
}
