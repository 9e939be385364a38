import pytest


@pytest.mark.oracle("transformers")
@pytest.mark.only_backend("cpu")
def test_the_logits_match_and_each_recipe_follows_bf16(backend, example, tmp_path):
    error, curves = example("llama_fp8").main(12, tmp_path / "losses.png")
    assert error < 1e-5
    plain = curves.pop("bf16")
    assert plain[-1] < 0.9 * plain[0]
    for losses in curves.values():
        assert losses == pytest.approx(plain, rel=0.03)
        assert losses != plain
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")
