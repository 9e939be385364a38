import pytest


@pytest.mark.only_backend("cpu")
def test_the_loss_falls_alike_on_each_backend(backend, example, tmp_path):
    curves = example("deformable_detr").main(25, tmp_path / "losses.png")
    assert curves["cpu"] == pytest.approx(curves["reference"], rel=1e-3)
    assert curves["cpu"][-1] < 0.75 * curves["cpu"][0]
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")
