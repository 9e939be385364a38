"""Turns links that work in the repository into links that work on the site."""

import posixpath
import re
from pathlib import Path

READMES = {"README.md": "index.md", "README.zh.md": "zh.md"}
_CODE = r"^ *```.*?^ *```|`[^`]+`"
_CODE_OR_LINK = re.compile(rf"(?ms){_CODE}|\]\((?P<path>[^):#\s]+)(?P<anchor>#[^)]*)?\)")
_LANGUAGES = {".py": "python", ".toml": "toml", ".ini": "ini", ".cpp": "cpp", ".h": "cpp"}


def site_path(path: str) -> str:
    """Return where the site has a file or a folder of the repository."""
    if path in READMES:
        return READMES[path]
    return path.removeprefix("docs/") if path.startswith("docs/") else f"files/{path}.md"


def relink(text: str, source: str) -> tuple[str, set[str]]:
    """Return the site's form of the page at `source`, and the repository's paths that it links."""
    targets = set()

    def replace(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), match["path"]))
        targets.add(target)
        path = posixpath.relpath(site_path(target), posixpath.dirname(site_path(source)) or ".")
        return f"]({path}{match['anchor'] or ''})"

    return _CODE_OR_LINK.sub(replace, text), targets


def listing(root: Path, path: str) -> str:
    """Return a page that shows a file of the repository, or the Python files of a folder."""
    target, parts = root / path, [f"# {path}"]
    for file in sorted(target.rglob("*.py")) if target.is_dir() else [target]:
        if file != target:
            parts.append(f"## {file.relative_to(target)}")
        language = _LANGUAGES.get(file.suffix, "text")
        parts.append(f"`````{language}\n{file.read_text(encoding='utf-8')}\n`````")
    return "\n\n".join(parts)
