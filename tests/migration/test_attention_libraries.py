"""When flash_attn's two releases and xformers are supplied, and what the tools say of them."""

import pytest

FOUND = """
import compat
from importlib.metadata import packages_distributions
from importlib.util import find_spec
{}
packages = "flash_attn", "flash_attn_interface", "xformers"
ours = [each for each in packages if "compat" in getattr(find_spec(each), "origin", "")]
assert all(packages_distributions()[each] for each in ours)
print(*ours)
"""


@pytest.mark.parametrize(
    ("installed", "calls", "supplied"),
    [
        ("", "compat.install()", "flash_attn xformers"),
        ("", "compat.install('flash_attn_3')", "flash_attn_interface"),
        ("", "compat.install('xformers'); compat.install()", "flash_attn xformers"),
        ("flash_attn", "compat.install()", "xformers"),
        ("xformers", "compat.install()", ""),
        ("transformer_engine", "compat.install()", "xformers"),
        ("xformers", "compat.install('xformers'); compat.install()", "flash_attn xformers"),
        ("xformers", "compat.install('flash_attn')", "flash_attn"),
    ],
)
def test_an_original_is_neither_replaced_nor_broken(project, python, installed, calls, supplied):
    folder = project({f"site-packages/{installed or 'other'}/__init__.py": ""}) / "site-packages"
    assert python("-c", FOUND.format(calls), path=folder).stdout.strip() == supplied


def test_release_3_is_scanned_and_moved_only_when_it_is_named(project, command):
    folder = project({"a.py": "import flash_attn_interface\nimport xformers.ops as xops\n"})
    status, report, _ = command("scan", folder, "--check")
    assert status == 1
    assert "is served only where it is named, as in --only flash_attn_3" in report
    command("migrate", folder, "--write")
    first, second = (folder / "a.py").read_text().splitlines()
    assert (first, second) == ("import flash_attn_interface", "import compat.xformers.ops as xops")
    command("migrate", folder, "--write", "--only", "flash_attn_3")
    assert "import compat.flash_attn_interface as" in (folder / "a.py").read_text()


def test_dropout_is_replayed_where_the_cpu_stands_in_for_a_gpu(project, python):
    program = """
        import torch
        from flash_attn.flash_attn_interface import _flash_attn_backward, _flash_attn_forward

        for device in ("cuda", "cpu"):
            q, k, v = torch.randn(3, 1, 9, 2, 4, device=device).double()
            options = 0.5, 0.4, True, -1, -1, 0.0, None, False
            out, lse, _, state = _flash_attn_forward(q.requires_grad_(), k, v, *options)
            dq = torch.empty_like(q)
            _flash_attn_backward(v, q, k, v, out, lse, dq, None, None, *options, state.detach())
            torch.testing.assert_close(dq, torch.autograd.grad(out, q, v)[0])
    """
    project({"a.py": program})
    python("-m", "compat", "run", "--device", "cpu", "a.py")


def test_migrate_says_what_a_gpu_loses_by_each_library_that_moves(project, command):
    folder = project({"a.py": "import flash_attn\nimport xformers.ops as xops\n"})
    _, report, _ = command("migrate", folder, "--only", "xformers")
    assert "real xformers, the moved code may be slower" in report
    assert "real flash_attn" not in report
    _, report, _ = command("migrate", folder, "--write")
    assert "real flash_attn, the moved code may be slower" in report
    assert "leave flash_attn out with --only" in report
    assert "slower" not in command("migrate", folder)[1]
