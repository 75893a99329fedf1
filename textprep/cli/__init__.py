"""The `textprep` command. Flags go in, and progress, tables and an exit status come out.

`options` makes a command's flags from its settings, and `terminal` prints all that is printed.
"""

from textprep.cli.main import main

__all__ = ["main"]
