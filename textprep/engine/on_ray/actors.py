# MOVED
# ruff: noqa
from textprep.engine.on_ray.executor import ActorLost as ActorLost  # MOVED  # noqa  # fmt: skip
from textprep.engine.on_ray.executor import Actors as Actors  # MOVED  # noqa  # fmt: skip
