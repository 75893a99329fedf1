# MOVED
# ruff: noqa
from textprep.steps.models.fasttext import FastTextModel as FastTextModel  # MOVED  # noqa  # fmt: skip
from textprep.steps.models.fasttext import LoadedFastText as LoadedFastText  # MOVED  # noqa  # fmt: skip
from textprep.steps.models.fasttext import forget_model_hashes as forget_statuses  # MOVED  # noqa  # fmt: skip
