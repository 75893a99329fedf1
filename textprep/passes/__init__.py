"""Takes a corpus through its steps: files go in, and blocks with their drop lists come out.

    files ─sources─▶ units ─unit_task: read, run the steps, encode─▶ blocks ─run: judge─▶ drop lists

`sources` lists the files and makes the steps. `run` drives the passes, and `unit_task` is what a
worker does in one. What a pass makes of its documents is up to an encoder.
"""
