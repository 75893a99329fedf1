"""Leaves out the parts of a private Ray that serve only dashboards and autoscaling.

They take half of the start's processor time. Ray has no switches for them, so this module, and no
other, replaces private names of Ray's. It only saves time. It never touches a Ray that we only
joined, nor a release that it was not tested on.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from textprep.patching import replaced

# To add one, run tests/engine/test_ray.py with that release installed.
TESTED_RELEASES = (
    "2.56.0", "2.56.1", "2.57.0", "2.57.1", "2.58.0", "2.58.1", "2.58.2", "2.59.0", "2.60.0",
    "2.60.1", "2.61.0",
)  # fmt: skip
AGENT_PORTS = (
    "METRICS_AGENT_PORT_NAME",
    "METRICS_EXPORT_PORT_NAME",
    "DASHBOARD_AGENT_LISTEN_PORT_NAME",
    "RUNTIME_ENV_AGENT_PORT_NAME",
)


def _nothing(*_: object, **__: object) -> None:
    pass


def is_tested() -> bool:
    import ray

    return ray.__version__ in TESTED_RELEASES


@contextmanager
def lean_node() -> Iterator[None]:
    from ray._private import ray_constants, services
    from ray._private.node import Node

    with (
        replaced(ray_constants, ENABLE_RAY_CLUSTER=False),
        replaced(
            Node,
            start_api_server=_nothing,
            start_monitor=_nothing,
            start_log_monitor=_nothing,
            start_raylet=_without_agents(Node.start_raylet),
            _kill_process_type=_at_once(Node._kill_process_type),
        ),
        replaced(services, get_node=_promptly(services.get_node)),
    ):
        yield


def _at_once(kill: Any) -> Any:
    """The node holds nothing worth the second that it takes to end gracefully."""

    def kill_at_once(*arguments: object, **keywords: object) -> None:
        kill(*arguments, **keywords | {"allow_graceful": False})

    return kill_at_once


def _without_agents(start_raylet: Any) -> Any:
    """The agents export metrics and build runtime environments, and we use neither."""
    from ray._private import services

    native: Any = import_module("ray._raylet")

    def start(node: Any, *arguments: object, **keywords: object) -> None:
        for name in AGENT_PORTS:  # the node waits for these; -1 says "not in use"
            port = 1 if name.startswith("RUNTIME") else -1
            native.persist_port(node._session_dir, node._node_id, getattr(native, name), port)
        # Like an agent, this ends when the node closes its input.
        stand_in = ["/bin/sh", "-c", "cat >/dev/null"]
        with replaced(
            services, _build_python_executable_command_memory_profileable=lambda *_: stand_in
        ):
            start_raylet(node, *arguments, **keywords)

    return start


def _promptly(get_node: Any) -> Any:
    """Ray looks for the new node once a second."""
    native: Any = import_module("ray._raylet")

    def wait_then_get(gcs_address: str, node_id: str) -> Any:
        client, deadline = native.GcsClient(address=gcs_address), time.monotonic() + 10
        while not client.get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.02)
        return get_node(gcs_address, node_id)

    return wait_then_get


@contextmanager
def lean_data() -> Iterator[None]:
    """Without the two actors that Ray Data would start for metrics and for autoscaling."""
    import ray
    from ray.data._internal.execution import streaming_executor
    from ray.data._internal.execution.interfaces import ExecutionResources
    from ray.data._internal.stats import _StatsManager

    # Told of twice the cores, Ray Data queues each worker's next task before it is needed.
    real = ray.cluster_resources()
    resources = ExecutionResources.from_resource_dict(real | {"CPU": 2 * real["CPU"]})

    class FixedSize:
        __init__ = try_trigger_scaling = on_executor_shutdown = _nothing

        def get_total_resources(self) -> Any:
            return resources

    with (
        replaced(streaming_executor, create_cluster_autoscaler=FixedSize),
        replaced(
            _StatsManager,
            update_execution_metrics=_nothing,
            update_iteration_metrics=_nothing,
            register_dataset_to_stats_actor=_nothing,
            gen_dataset_id_from_stats_actor=lambda: str(time.monotonic_ns()),
        ),
    ):
        yield
