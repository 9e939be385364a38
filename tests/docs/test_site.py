"""The generator of the manual's site. tox's `docs` environment runs these, and the whole build."""

import pytest

pytest.importorskip("tools.manual.hooks", reason="it needs MkDocs, and the clone on the path")

import griffe

from tools.manual import links
from tools.manual.completeness import missing_from
from tools.manual.inspection import place
from tools.manual.names import Name, homes, public_names
from tools.manual.navigation import navigation
from tools.manual.reference import module_page

from ..promises.public_api import SNAPSHOT, read


def test_every_promised_name_is_listed():
    listed = {f"{name.module}:{name.name}" for names in public_names().values() for name in names}
    promised = {key for key in read(SNAPSHOT.read_text()) if key.startswith("compat")}
    assert promised <= listed | public_names().keys()


def test_the_check_names_what_a_page_lacks(tmp_path):
    module = "compat.mmcv.ops.roi_align"
    (tmp_path / "reference").mkdir()
    ids = [module, f"{module}.RoIAlign", f"{module}.RoIAlignFunction", f"{module}.roi_align"]
    (tmp_path / "reference" / f"{module}.html").write_text("".join(f'<a id="{x}">' for x in ids))
    missing = set(missing_from(tmp_path))
    assert {path for path in missing if path.startswith(f"{module}.")} == {
        f"{module}.RoIAlign.forward",
        f"{module}.RoIAlignFunction.apply",
        f"{module}.RoIAlignFunction.backward",
        f"{module}.RoIAlignFunction.forward",
        f"{module}.RoIAlignFunction.symbolic",
    }
    assert {"compat", "compat.install", "compat.transformer_engine.pytorch.Quantizer"} <= missing


def test_an_object_is_described_once_and_linked_from_its_other_paths():
    home = {name.path: home.path for name, home in homes().items()}
    assert home["compat.SubMConv3d"] == "compat.spconv.pytorch.conv.SubMConv3d"
    assert home["compat.dispatch.trace"] == "compat.trace"
    assert "::: compat.mmcv.ops.nms.nms\n" in module_page("compat.mmcv.ops.nms")
    assert "(compat.mmcv.ops.nms.md#compat.mmcv.ops.nms.nms)" in module_page("compat.mmcv.ops")


def test_what_a_factory_made_has_its_signature_and_docstring():
    def scale(x: int, *, by=2):
        """Multiply a number."""

    made = type("Made", (), {"__doc__": "A layer from a factory.", "apply": staticmethod(scale)})
    modules = griffe.ModulesCollection()
    modules.set_member("facade", griffe.Module("facade"))
    place(Name("facade", "scale", scale, set()), modules)
    place(Name("facade", "Made", made, {"apply(x, *, by=2)"}), modules)
    assert modules["facade.Made"].docstring.value == "A layer from a factory."
    for function in (modules["facade.scale"], modules["facade.Made.apply"]):
        assert function.docstring.value == "Multiply a number."
        parameters = [(each.name, each.annotation, each.default) for each in function.parameters]
        assert parameters == [("x", "int", None), ("by", None, "2")]


@pytest.mark.parametrize(
    ("source", "link", "on_the_site"),
    [
        ("README.md", "docs/cli.md#bench", "cli.md#bench"),
        ("README.md", "LICENSE", "files/LICENSE.md"),
        ("docs/cli.md", "../README.md#speed", "index.md#speed"),
        ("docs/cli.md", "../examples/llama_fp8.py", "files/examples/llama_fp8.py.md"),
        ("docs/cli.md", "speed.svg", "speed.svg"),
        ("docs/cli.md", "#bench", "#bench"),
        ("docs/cli.md", "https://example.org/a", "https://example.org/a"),
    ],
)
def test_a_link_moves_and_code_does_not(source, link, on_the_site):
    code = "```python\nlayers[0](x)\n```\nor `layers[1](y)`\n"
    assert links.relink(f"{code}[a]({link})", source)[0] == f"{code}[a]({on_the_site})"


def test_the_readmes_table_is_the_navigation():
    readme = "| [`run`](docs/run.md) | a |\n| [API](docs/reference.md) | b |"
    package = [{"compat.a": "reference/compat.a.md"}, {"b": "reference/compat.a.b.md"}]
    assert navigation(readme, ["compat", "compat.a", "compat.a.b"]) == [
        {"Home": "index.md"},
        {"中文": "zh.md"},
        {"run": "run.md"},
        {"API": [{"Overview": "reference.md"}, {"compat": "reference/compat.md"}, {"a": package}]},
    ]
