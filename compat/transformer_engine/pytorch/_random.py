"""Named streams of random numbers, by which ranks draw alike in some places and apart in others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from compat._base import random_states
from compat.dispatch import device

_latest: dict[str, Any] = {}


def get_all_rng_states() -> dict[str, Any]:
    """Return the states, by name, of the tracker that was last given any."""
    return _latest


def set_all_rng_states(states: dict[str, Any]) -> None:
    """Set what `get_all_rng_states` returns."""
    global _latest
    _latest = states


class CudaRNGStatesTracker:
    """A set of named random states for `compat.device()`, which `fork` puts in use for a while."""

    def __init__(self) -> None:
        self.states_: dict[str, Any] = {}
        self.seeds_: set[int] = set()

    def reset(self) -> None:
        """Forget every state."""
        self.states_, self.seeds_ = {}, set()

    def get_states(self) -> dict[str, Any]:
        """Return the states by name. Later draws do not change them."""
        return dict(self.states_)

    def set_states(self, states: dict[str, Any]) -> None:
        """Take these states, each of which is a tensor or a `torch.Generator`."""
        self.states_ = states
        set_all_rng_states(states)

    def add(self, name: str, seed: int) -> None:
        """Start a state from a seed. Neither the name nor the seed may have been used before."""
        if seed in self.seeds_ or name in self.states_:
            raise RuntimeError(f"the tracker already has the seed {seed} or the name {name!r}")
        self.seeds_.add(seed)
        self.states_[name] = random_states.seeded_state(device(), seed)
        set_all_rng_states(self.states_)

    @contextmanager
    def fork(self, name: str = "model-parallel-rng") -> Iterator[None]:
        """Draw from the named state inside the block, and leave the device's own as it was."""
        if name not in self.states_:
            raise KeyError(f"the tracker has no random state called {name!r}; add it first")
        outside = random_states.get_state(device())
        random_states.set_state(device(), self.states_[name])
        try:
            yield
        finally:
            self.states_[name] = random_states.get_state(device())
            random_states.set_state(device(), outside)


def copy_of_states(tracker: Any) -> dict[str, Any]:
    """Return a tracker's states. Those that are generators move as they draw, and are cloned."""
    states = tracker.get_states()
    return {
        name: state.clone_state() if hasattr(state, "clone_state") else state
        for name, state in states.items()
    }


@contextmanager
def rewound(tracker: Any, states: dict[str, Any]) -> Iterator[None]:
    """Give a tracker some earlier states inside the block, and then its own again."""
    present = tracker.get_states()
    tracker.set_states(dict(states))
    try:
        yield
    finally:
        tracker.set_states(present)
