"""Refreshes every generated file. `make generate` runs it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Generator(NamedTuple):
    """A file, the arguments to Python that write it, and the folders that they need on the path."""

    file: str
    arguments: Sequence[str]
    path: Sequence[str] = ()


_SIMULATED = "tests/backends/ascend/simulated"
GENERATORS = [
    Generator("compat/migration/_catalogue/backends.json", ["tools/op_backends.py"]),
    Generator("docs/support.md", ["tools/support_table.py"]),
    Generator("tests/promises/api.txt", ["-m", "tests.promises.public_api"]),
    Generator(f"{_SIMULATED}/declines.txt", [f"{_SIMULATED}/declines.py"], ["tests/stand_ins"]),
]


def refresh(generator: Generator, root: Path = ROOT) -> str:
    """Run one generator, and return "updated", "unchanged" or "FAILED".

    If it fails or is interrupted, its file is put back as it was.
    """
    file = root / generator.file
    before = file.read_bytes() if file.exists() else None
    folders = [str(root), *[str(root / folder) for folder in generator.path]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    succeeded = False
    try:
        done = subprocess.run([sys.executable, *generator.arguments], cwd=root, env=environment)
        succeeded = done.returncode == 0 and file.exists()
    finally:
        if not succeeded:
            _restore(file, before)
    if not succeeded:
        return "FAILED"
    return "unchanged" if file.read_bytes() == before else "updated"


def main(generators: Sequence[Generator] = GENERATORS, root: Path = ROOT) -> int:
    """Run every generator, even after one has failed, and return the exit status."""
    results = []
    for generator in generators:
        results.append(refresh(generator, root))
        print(f"{generator.file}: {results[-1]}", flush=True)
    return int("FAILED" in results)


def _restore(file: Path, content: bytes | None) -> None:
    if content is None:
        file.unlink(missing_ok=True)
    elif not file.exists() or file.read_bytes() != content:
        file.write_bytes(content)


if __name__ == "__main__":
    sys.exit(main())
