"""The result of a replay, with the terms that a policy's loss is made of."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._ops.sde import Transition, clean_sample, gaussian_kl, guard_log_ratio, spread_over


class Inputs(NamedTuple):
    """What a replay was computed from: a model output, and a rollout's fields of these names."""

    step: Transition
    model_output: Tensor
    latents: Tensor
    next_latents: Tensor
    timesteps: Tensor
    log_probs: Tensor
    means: Tensor | None
    per_token_timesteps: Tensor | None


class _Values(NamedTuple):
    log_prob: Tensor
    prev_sample_mean: Tensor
    std_dev_t: Tensor
    sqrt_dt: Tensor


class ReplayBase(_Values):
    """A replay's four values, and the terms that follow from what they were computed from."""

    _inputs: Inputs | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle has the four values, and does not bring the rollout's latents along.
        return type(self), tuple(self)

    @property
    def std(self) -> Tensor:
        """The standard deviation of the step's noise, for every type, in `std_dev_t`'s shape."""
        inputs = self._known_inputs()
        return spread_over(inputs.step.noise_scale.abs(), inputs.latents)

    @property
    def pred_original_sample(self) -> Tensor:
        """The model's estimate of the clean latents, in their shape and with its gradient."""
        inputs = self._known_inputs()
        return clean_sample(inputs.step, inputs.latents, inputs.model_output)

    @property
    def guard_log_ratio(self) -> Tensor:
        """GRPO-Guard's normalised log ratio to the recorded step, `[rows]`, with its gradient.

        It is `std` times the sum of the Gaussian log ratio and the KL divergence from the recorded
        step. It is 0 for the output that was recorded, and for a step without noise.

        Raises:
            ValueError: If the step was recorded without `keep_means=True`.
        """
        inputs = self._known_inputs()
        if inputs.means is None:
            raise ValueError("guard_log_ratio needs the recorded means: record(keep_means=True)")
        means = inputs.means, self.prev_sample_mean
        return guard_log_ratio(inputs.step, inputs.next_latents, *means, inputs.per_token_timesteps)

    def kl(self, reference: "ReplayBase") -> Tensor:
        """Return the KL divergence from another replay of the same step, in closed form.

        Args:
            reference: The replay under a reference model's output. It gets no gradient. If it comes
                from another `Rollout` object, one wait for the device shows that the steps agree.

        Returns:
            Each row's mean of `(mean - reference mean)**2 / (2 * std**2)`, `[rows]`. It is 0 where
                there is no noise.

        Raises:
            TypeError: If `reference` is not a `Replay`.
            ValueError: If it replays other rows or steps.
        """
        if not isinstance(reference, ReplayBase):
            raise TypeError(
                "reference must be a Replay, as in batch.replay(reference_output), "
                f"not a {type(reference).__name__}"
            )
        own, other = self._known_inputs(), reference._known_inputs()
        if own.latents is not other.latents and not _are_one_step(own, other):
            raise ValueError("reference must be a replay of the same rows and steps")
        return gaussian_kl(own.step, own.model_output, other.model_output, own.per_token_timesteps)

    def _known_inputs(self) -> Inputs:
        if self._inputs is None:
            raise ValueError(
                "this Replay was copied or rebuilt from its four values, and has no others; use "
                "the one that Rollout.replay returned, and on torch 2.6, outside torch.compile"
            )
        return self._inputs


def _are_one_step(one: Inputs, other: Inputs) -> bool:
    """Return whether the timesteps agree, and the log-probabilities, which tell rows apart."""
    if (one.latents.shape, one.latents.device) != (other.latents.shape, other.latents.device):
        return False
    marks = [torch.cat([each.timesteps, each.log_probs]).nan_to_num() for each in (one, other)]
    return torch.equal(*marks)
