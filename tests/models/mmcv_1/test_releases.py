"""Programs that were written for GPUs run over the real mmcv 1.x, which has no compiled ops."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
STAND_INS = Path(__file__).parents[2] / "stand_ins"


@pytest.fixture(params=["1.4.0", "1.7.2"])
def start(request, tmp_path):
    release = Path(os.environ["MMCV_1_RELEASES"], request.param)
    started = []

    def start(program, device, path=(), **variables):
        folders = [release, *path, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, folders)))
        run = [sys.executable, "-m", "compat", "run", "--device", device]
        started.append(
            subprocess.Popen(
                [*run, PROGRAMS / program, request.param],
                cwd=tmp_path,
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()


def assert_all_end(*processes):
    printed = [process.communicate(timeout=600)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(printed), "\n".join(printed)


def ranks(count):
    """What torchrun would tell each rank."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]


def test_its_names_and_both_wrappers_on_one_rank(start):
    assert_all_end(start("one_rank.py", "cpu", **ranks(1)[0]))


def test_its_runner_on_two_ranks(start):
    assert_all_end(*[start("distributed.py", "cpu", **each) for each in ranks(2)])


def test_its_runner_on_the_simulated_npu(start):
    assert_all_end(start("on_an_npu.py", "npu", path=[STAND_INS]))
