"""The `scale` benchmark has stand-ins for the tasks, which must follow the real ones."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "benchmarks/scale.py"


def test_a_simulated_cluster_builds_and_then_has_nothing_to_do(tmp_path):
    command = [sys.executable, SCRIPT, tmp_path / "cluster", "0.02"]
    first, again = (json.loads(subprocess.check_output(command)) for _ in range(2))
    assert first["tasks"] > 0 and again["tasks"] == 0
    assert first["shards"] == again["shards"] > 1
