"""How often a kind of call is checked."""

import random

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from compat.dispatch._checking.schedule import Record


def checked_calls(calls, decides=lambda call: True):
    record, checked = Record(""), []
    for call, sizes in enumerate(calls):
        record.count_call()
        if record.is_due(sizes):
            record.note_check(sizes, decides(call))
            checked.append(call)
    return checked


def image_sizes(batch, height, width):
    return [batch * height * width, batch, height, width]


@pytest.mark.parametrize("decides", [True, False])
@pytest.mark.parametrize("order", ["random", "rising"])
@pytest.mark.parametrize("layers", [1, 64])
def test_a_thousand_steps_within_a_factor_of_two_take_at_most_twenty_checks(layers, order, decides):
    draw = random.Random(0).randint
    steps = [image_sizes(draw(8, 16), draw(400, 800), draw(600, 1200)) for _ in range(1000)]
    if order == "rising":
        steps = [image_sizes(*(n + n * i // 1000 for n in (8, 400, 600))) for i in range(1000)]
    calls = [sizes for sizes in steps for _ in range(layers)]
    assert 3 <= len(checked_calls(calls, lambda call: decides)) <= 20


def test_a_size_is_checked_once_it_passes_the_largest_by_a_quarter():
    assert checked_calls([[100, 8], [125, 8], [50, 10], [126, 1], [150, 11], [157, 13]]) == [
        0,
        3,
        4,
    ]


def test_the_intervals_grow():
    assert checked_calls([[1]] * 5000) == [0, 64, 576, 4672]


def test_a_check_that_cannot_decide_is_tried_again_soon():
    assert checked_calls([[1]] * 30, lambda call: call > 3) == [0, 1, 5]


def test_a_size_whose_check_could_not_decide_is_checked_when_it_comes_again():
    assert checked_calls([[10], [20], [10], [10], [20], [20]], lambda call: call != 1) == [0, 1, 4]


def test_a_kind_that_only_reentrant_checkpointing_makes_is_checked_again():
    def block(x, step):
        if torch.is_grad_enabled():
            record.count_call()
            if record.is_due([1]):
                record.note_check([1], decided=step > 0)
                checked.append(step)
        return x * 2

    record, checked = Record(""), []
    for step in range(70):
        checkpoint(block, torch.ones((), requires_grad=True), step, use_reentrant=True).backward()
    assert checked == [0, 1, 65]
