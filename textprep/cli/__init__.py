"""The `textprep` command. Flags go in, and progress, tables and an exit status come out.

    main       the process: signals, errors and the exit status
    app        the Typer app, its help, and flags made from the settings
    jobs       the commands that read a corpus
    datasets   the commands that look at or manage a dataset
    views      what `inspect` prints
    tables     summaries as tables
    terminal   all printing, and progress

A command imports what does its work only when it runs, so that `--help` stays quick.
"""

from textprep.cli.main import main

__all__ = ["main"]
