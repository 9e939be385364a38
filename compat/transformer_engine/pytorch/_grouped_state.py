"""The `_extra_state` of a grouped layer, in the form that Megatron cuts up by expert and rejoins.

It has the original's keys, with the columns of all inputs first, then those of all weights. That is
the order which Megatron assumes, so each expert's history follows it to any other rank.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from compat._ops.fp8 import History, as_tables, from_tables
from compat.transformer_engine.common.recipe import DelayedScaling

# Megatron hands this entry on as it is, and drops any that it does not know.
VARIABLES_KEY = "extra_fp8_variables"


def grouped_state(
    histories: Sequence[History], recipe: object, variables: dict[str, int]
) -> dict[str, Any]:
    """Return what to pickle for a layer with these histories of input, weight and gradient."""
    if not isinstance(recipe, DelayedScaling):
        return {VARIABLES_KEY: variables, "recipe": None}
    # Megatron reads only the class and the length, and a function may not pickle.
    stored = copy(recipe)
    stored.amax_compute_algo, stored.scaling_factor_compute_algo = "max", None
    state: dict[str, Any] = {VARIABLES_KEY: variables, "recipe": stored}
    unused = [History()] * (len(histories) // 3)
    for name, columns in (
        ("fwd", [*histories[0::3], *histories[1::3], *unused]),
        ("bwd", [*histories[2::3], *unused]),
    ):
        scales, amaxes = as_tables(columns, recipe.amax_history_len)
        state |= {f"scale_{name}": scales.cpu(), f"amax_history_{name}": amaxes.cpu()}
    return state


def grouped_histories(state: Mapping[str, Any]) -> list[History] | None:
    """Return the histories in what `grouped_state` gave, or `None` under any other recipe."""
    if "scale_fwd" not in state:
        return None
    forward = from_tables(state["scale_fwd"], state["amax_history_fwd"])
    backward = from_tables(state["scale_bwd"], state["amax_history_bwd"])
    count = len(backward) // 2
    triples = zip(forward[:count], forward[count : 2 * count], backward[:count], strict=True)
    return [history for triple in triples for history in triple]
