"""Writes `compat scan`'s report as one page of HTML, which needs no network and no script."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

import compat
from compat._base.user_errors import FileError, as_text
from compat.cli import _scan_summary as summary
from compat.cli._project import counted
from compat.migration._scan import Scan


def write_html(scan: Scan, title: str, path: Path) -> None:
    """Write the report to `path`. Whatever comes from the project stays text."""
    environment = Environment(
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else as_text(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = files("compat.cli").joinpath("_scan_report.html").read_text("utf-8")
    page = environment.from_string(template).render(
        scan=scan, summary=summary, counted=counted, title=title, version=compat.__version__
    )
    try:
        path.write_text(page, "utf-8")
    except OSError as error:
        raise FileError(path, f"cannot write the report: {error.strerror}") from error
