"""The benchmarks are run by the `compat` command, so these tests share its fixtures."""

from ..cli.conftest import cli, small_scan, street

__all__ = ["cli", "small_scan", "street"]
