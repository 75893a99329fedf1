"""Flags in, progress and tables out."""

from textprep.cli.main import main

__all__ = ["main"]
