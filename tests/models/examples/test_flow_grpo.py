import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import mean

import pytest

pytestmark = pytest.mark.oracle("diffusers")


@pytest.mark.only_backend("cpu")
def test_the_reward_rises_while_the_window_moves(backend, example, tmp_path):
    rewards, kls, starts = zip(*example("flow_grpo").main(200, 24, tmp_path / "a.png"), strict=True)
    # The last three rounds have the window of the first three.
    assert starts[::3] == (0, 1, 2, 3, 4, 5, 6, 0)
    assert mean(rewards[-3:]) > mean(rewards[:3]) + 0.2
    assert 0 < kls[0] < kls[-1]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_two_ranks_under_torchrun_learn_and_stay_in_step(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = [Path(__file__).parents[3] / "examples" / "flow_grpo.py"]
    program += ["--pretraining-steps=100", "--rounds=9", f"--plot={tmp_path / 'a.png'}"]
    done = subprocess.run(
        [sys.executable, *launcher, *program],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 0, done.stderr
    results = re.findall(r"Rank (\d) .* ([\d.]+) before GRPO, and ([\d.]+) after", done.stdout)
    (_, before, after), other = sorted(results)
    # They draw different samples, so only shared gradients give them the same six digits.
    assert other == ("1", before, after)
    assert float(after) > float(before) + 0.1
    assert done.stdout.count("Drew") == 1
