"""Flags in, progress and tables out."""

from textprep.cli.commands import main

__all__ = ["main"]
