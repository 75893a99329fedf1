# MOVED
# ruff: noqa
from textprep.dataset.trainers import trainer_warnings as trainer_warnings  # MOVED  # noqa  # fmt: skip
