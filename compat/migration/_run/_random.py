"""Stands in for the GPU's random number generator in a program that runs on the CPU."""

import torch


def stand_in_for_the_generator() -> None:
    """Replace the functions of `torch.cuda` that read and set its generator."""
    vars(torch.cuda).update(
        initial_seed=lambda: torch.initial_seed(),
        get_rng_state=lambda device=None: torch.get_rng_state(),
        get_rng_state_all=lambda: [torch.get_rng_state()],
        set_rng_state=lambda new_state, device=None: torch.set_rng_state(new_state),
        set_rng_state_all=lambda new_states: torch.set_rng_state(new_states[0]),
    )
