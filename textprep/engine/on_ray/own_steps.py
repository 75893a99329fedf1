# MOVED
# ruff: noqa
from textprep.engine.on_ray.data import with_step as with_step  # MOVED  # noqa  # fmt: skip
