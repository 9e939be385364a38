"""transformers and diffusers run our flash_attn and xformers, where there is no GPU."""

from pathlib import Path

STAND_INS = Path(__file__).parents[2] / "stand_ins"
CHECKS = "window", "cap", "packed", "release_3"
LIBRARIES = "--only", "flash_attn,flash_attn_3,xformers"


def test_on_the_cpu(run_program):
    checks = *CHECKS, "pretrained", "continuous_batching", "diffusion"
    assert run_program("models.py", *checks, flags=["--device", "cpu", *LIBRARIES]) == "cpu"


def test_on_the_simulated_npu(run_program):
    flags = "--device", "npu", *LIBRARIES
    assert "ascend" in run_program("models.py", *CHECKS, flags=flags, path=STAND_INS)
