from statistics import mean

import pytest


@pytest.mark.oracle("diffusers")
def test_the_reward_rises(backend, example, tmp_path):
    rewards = example("flow_grpo").main(200, 25, tmp_path / "grpo.png")
    assert mean(rewards[-5:]) > mean(rewards[:5]) + 0.15
    assert (tmp_path / "grpo.png").read_bytes().startswith(b"\x89PNG")
