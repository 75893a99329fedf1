# MOVED
# ruff: noqa
from textprep.jobs.summary import BenchmarkSummary as BenchmarkSummary  # MOVED  # noqa  # fmt: skip
from textprep.jobs.summary import BuildSummary as BuildSummary  # MOVED  # noqa  # fmt: skip
from textprep.jobs.summary import CurateSummary as CurateSummary  # MOVED  # noqa  # fmt: skip
from textprep.jobs.summary import DatasetSummary as DatasetSummary  # MOVED  # noqa  # fmt: skip
from textprep.jobs.summary import SamplesSummary as SamplesSummary  # MOVED  # noqa  # fmt: skip
from textprep.jobs.summary import ShardedSummary as ShardedSummary  # MOVED  # noqa  # fmt: skip
from textprep.jobs.summary import Summary as Summary  # MOVED  # noqa  # fmt: skip
from textprep.jobs.summary import TrainSummary as TrainSummary  # MOVED  # noqa  # fmt: skip
