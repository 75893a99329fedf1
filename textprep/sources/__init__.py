"""Files to documents: the one reading layer of every command.

    paths, globs, URLs ─list─▶ files ─plan─▶ units ─read─▶ records ─clean─▶ batches of documents

`corpus` lists the files. `UnitReader` yields a unit's records through a module of `formats`, and
either raises or lists each bad one. `documents.batches` turns the records into cleaned texts.
"""
