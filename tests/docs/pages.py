"""The manual's pages, and the code in them."""

import re
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    fences = [token for token in MarkdownIt().parse(text) if token.type == "fence"]
    return [fence.content for fence in fences if fence.info == language]


def file_name(block):
    """A block that starts with a path in a comment is that file, and not a part of a program."""
    found = re.match(r"# (\S+\.(?:py|toml))\n", block)
    return found and found[1]


def python(*arguments, folder):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
