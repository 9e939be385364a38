"""The torch_npu that a ported program gets off an NPU fools no library."""


def test_no_library_finds_an_npu(run_program):
    assert run_program("beside_torch_npu.py", flags=["--device", "cpu"]) == "fooled: []"
