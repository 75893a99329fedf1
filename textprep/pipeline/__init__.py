"""The jobs: one runner, and a short recipe for each.

    settings ─▶ list files ─▶ read units ─▶ the recipe's own stages ─▶ commit ─▶ summary

A job's settings go in. A finished output folder and a summary come out. Start at `runner.run`,
which every job goes through, and then read the job's recipe: `recipe.py` in `building/`,
`appending/`, `curating/` or `samples/`, or else `training/bpe.py` or `training/words.py`.
"""
