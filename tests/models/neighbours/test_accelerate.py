"""accelerate's FP8 mode, which finds Transformer Engine and swaps its layers in."""

import json
import os
from pathlib import Path

import pytest

STAND_INS = Path(__file__).parents[2] / "stand_ins"
LAUNCH = "-m accelerate.commands.launch --mixed_precision fp8 --fp8_backend te --fp8_margin 1"


def test_it_trains_and_resumes_from_its_launcher_and_on_an_npu(run_program, monkeypatch):
    program = "accelerate_resume.py"
    on_a_cpu = json.loads(run_program(program, flags=["--device", "cpu"], through=LAUNCH.split()))
    monkeypatch.setenv("ACCELERATE_FP8_MARGIN", "1")
    on_an_npu = json.loads(run_program(program, flags=["--device", "npu"], path=STAND_INS))
    for device, report in (("cpu", on_a_cpu), ("npu", on_an_npu)):
        assert (report["device"], report["precision"], report["margins"]) == (device, "fp8", [1, 1])
        assert report["input scale"] == pytest.approx(448 / 2 / report["amax"])
        assert report["resumed"] == report["losses"][3:]
        assert report["losses"][-1] < 0.6 * report["losses"][0]
    assert on_an_npu["losses"] == pytest.approx(on_a_cpu["losses"], rel=0.01)


def test_a_pretrained_models_loss_follows_bfloat16s(run_program, monkeypatch):
    # transformers would import the torchvision among the neighbours, which is built for CUDA.
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = [folder for folder in folders if not Path(folder, "torchvision").exists()]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(others))
    batches_tokens_epochs = "2", "32", "2"
    runs = json.loads(
        run_program("accelerate_finetune.py", *batches_tokens_epochs, flags=["--device", "cpu"])
    )
    plain, in_fp8 = runs["bf16"]["losses"], runs["fp8"]["losses"]
    assert (runs["bf16"]["layers in FP8"], runs["fp8"]["layers in FP8"]) == (0, 30 * 7 + 1)
    assert in_fp8 != plain
    # The first step's scales are all 1, which clips this model's largest activations.
    assert in_fp8[0] == pytest.approx(plain[0], rel=0.1)
    assert in_fp8[1] == pytest.approx(plain[1], rel=0.05)
    # On text that it has seen, bfloat16 lags: it rounds the first small updates away.
    assert sum(in_fp8[2:]) < min(0.9 * sum(in_fp8[:2]), sum(plain[2:]))
