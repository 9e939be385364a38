"""The generated files are current, and a generator that fails does no damage."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def tool(name):
    """tools/ is not in the wheel that the tests import."""
    return runpy.run_path(str(ROOT / "tools" / f"{name}.py"))


@pytest.mark.parametrize("name", ["op_backends", "support_table"])
def test_the_file_is_current(name):
    generator = tool(name)
    assert generator["FILE"].read_text() == generator["text"](), "run `make generate`"


def test_make_generate_names_files_and_scripts_that_exist():
    for file, arguments, folders in tool("generate")["GENERATORS"]:
        script = arguments[-1].replace(".", "/") + ".py" if "-m" in arguments else arguments[-1]
        assert [path for path in (file, script, *folders) if not (ROOT / path).exists()] == []


def test_a_generator_that_fails_leaves_its_file_as_it_was_and_the_others_run(tmp_path, capsys):
    generate = tool("generate")
    for name in ("cut", "good"):
        (tmp_path / name).write_text("old")
    generators = [
        generate["Generator"](name, ["-c", f"open({name!r}, 'w').write('new'); exit({status})"])
        for name, status in (("cut", 1), ("first", 1), ("good", 0))
    ]
    assert generate["main"](generators, tmp_path) == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "cut": "old",
        "good": "new",
    }
    assert capsys.readouterr().out == "cut: FAILED\nfirst: FAILED\ngood: updated\n"
