"""Each page's Python blocks run in order, as one program, and its links lead somewhere."""

import re
import runpy

import pytest

from .pages import PAGES, blocks, file_name, python


def program(page):
    return "\n".join(code for code in blocks(page.read_text(), "python") if not file_name(code))


def with_examples():
    for page in filter(program, PAGES):
        needs = [pytest.mark.oracle("diffusers")] * ("import diffusers" in program(page))
        if "import onnxruntime" in program(page):  # tests/backends/onnx runs these.
            continue
        yield pytest.param(page, id=page.name, marks=needs)


@pytest.mark.parametrize("page", list(with_examples()))
def test_the_examples_run(page, tmp_path, monkeypatch):
    code, script = program(page), tmp_path / "test_example.py"
    script.write_text(code)
    monkeypatch.chdir(tmp_path)
    if "install(" in code:  # It changes the whole process.
        python(script, folder=tmp_path)
    elif "def test_" in code:
        monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # It holds this suite's own options.
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        assert pytest.main(["--import-mode=importlib", str(script)]) == pytest.ExitCode.OK
    else:
        runpy.run_path(str(script), run_name="__main__")


def test_only_the_contributors_page_has_whole_files():
    """Those are run by test_contributing.py."""
    pages = [page for page in PAGES if any(map(file_name, blocks(page.read_text(), "python")))]
    assert [page.name for page in pages] == ["contributing.md"]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
