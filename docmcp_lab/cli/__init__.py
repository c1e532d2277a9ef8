"""The command line. Commands import their dependencies lazily, so that `--help` is fast."""

from docmcp_lab.cli import bench, demo, install, searching, serve, sets, trust, tune  # noqa: F401  (importing a module registers its commands)
from docmcp_lab.cli.app import main

__all__ = ["main"]
