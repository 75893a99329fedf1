# MOVED
# ruff: noqa
from textprep.steps.apply.functions import is_termination as is_termination  # MOVED  # noqa  # fmt: skip
from textprep.steps.apply.functions import summarize_error as summary_of  # MOVED  # noqa  # fmt: skip
from textprep.steps.apply.functions import format_traceback as traceback_of  # MOVED  # noqa  # fmt: skip
