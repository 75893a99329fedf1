"""Files to documents: the one reading layer of every command.

    paths, globs, URLs ─list─▶ files ─plan─▶ units ─read─▶ records ─clean─▶ batches of documents

`corpus` lists the files, and asks `layouts` about folders that other tools keep. `UnitReader`
yields a unit's records through `archives` or a module of `formats`, and either raises or lists each
bad one. `documents.batches` turns the records into cleaned texts.
"""
