"""MkDocs calls these to add the pages that docs/ does not hold, and to check the result."""

from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel

from tools.manual import links, reference
from tools.manual.completeness import missing_from
from tools.manual.names import public_names
from tools.manual.navigation import REFERENCE, navigation

ROOT = Path(__file__).parents[2]


def on_config(config: MkDocsConfig) -> None:
    """Set the navigation."""
    config.nav = navigation((ROOT / "README.md").read_text(encoding="utf-8"), public_names())


def on_files(files: Files, *, config: MkDocsConfig) -> Files:
    """Add the READMEs, the reference, and the files outside docs/ that a page links to."""

    def add(path: str, text: str, **options: Any) -> None:
        if path in files.src_uris:
            files.remove(files.src_uris[path])
        files.append(File.generated(config, path, content=text, **options))

    linked: set[str] = set()
    pages = [f"docs/{page.src_uri}" for page in files.documentation_pages()]
    for source in [*links.READMES, *pages]:
        text, targets = links.relink((ROOT / source).read_text(encoding="utf-8"), source)
        linked |= targets
        if links.site_path(source) == REFERENCE:
            text += f"\n## Packages\n\n{reference.table_of_packages()}\n"
        add(links.site_path(source), text)
    for path in sorted(linked):
        # MkDocs itself reports a link to a path that does not exist.
        if links.site_path(path).startswith("files/") and (ROOT / path).exists():
            text = links.listing(ROOT, path)
            add(links.site_path(path), text, inclusion=InclusionLevel.NOT_IN_NAV)
    for module in public_names():
        add(reference.page_of(module), reference.module_page(module))
    return files


def on_post_build(*, config: MkDocsConfig) -> None:
    """Fail the build if the reference lacks a public name."""
    if missing := list(missing_from(Path(config.site_dir))):
        raise PluginError(f"The API reference lacks: {', '.join(missing)}")
