import os
import subprocess
import sys
import textwrap

import pytest

from compat.cli import main

collect_ignore = ["programs"]
# Imports are most of a program's time here. These two and the collector would double it.
QUICK_START = """
import atexit, gc, sys
sys.modules.update(mmcv=None, mmengine=None)
gc.disable()
atexit.register(gc.freeze)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into a new working directory. Text is dedented; bytes stay as given."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = textwrap.dedent(content).lstrip("\n").encode()
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return write


@pytest.fixture
def command(capsys):
    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def quick_start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(QUICK_START)
    return folder


@pytest.fixture
def python(quick_start):
    def run(*words, path=None, status=0):
        folders = filter(None, [os.environ.get("PYTHONPATH"), path and str(path), str(quick_start)])
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            capture_output=True,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
            timeout=300,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
