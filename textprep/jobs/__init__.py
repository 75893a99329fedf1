"""The jobs. Each is one function, `name(job, ctx)`, which reads from top to bottom.

Start at `build`. `run` calls a job's function, and has what surrounds every one of them.
"""
