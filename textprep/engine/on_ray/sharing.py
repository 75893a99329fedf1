# MOVED
# ruff: noqa
from textprep.engine.on_ray.cluster import refuse_job_folder as refuse_job_folder  # MOVED  # noqa  # fmt: skip
