"""Files to documents: the one reading layer of every command.

    paths, globs, URLs ─list─▶ files ─plan─▶ units ─read─▶ records ─clean─▶ batches of documents

On the driver, `corpus` gives the files of each split. It asks `listing` for those that paths name,
and `layouts` about folders that other tools keep.

In a task, a `RangeReader` asks `detection` what a file is, and has `archives` or a module of
`formats` yield its records. `UnitReader` raises or lists each bad one, and `documents` turns the
others into batches of texts.
"""
