"""Asks the nodes that are there at the start for a task's proofs, so that no work is in vain."""

from typing import Any

from textprep.engine.on_ray.failures import last_line, unwrapped
from textprep.engine.on_ray.proof import SAME_TEXTPREP, Parcel
from textprep.errors import UsageError

NODE_SECONDS = 600  # a node may first have to build its runtime environment


def _prove(parcel: Parcel) -> None:
    parcel.open().check()


def ask_every_node(parcel: Parcel) -> None:
    """`parcel` holds the driver's `View`. Ray's own failures are the caller's to explain."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Soft, so that a node which has just been lost is no reason to stop.
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    prove: Any = ray.remote(num_cpus=0)(_prove)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    calls = [prove.options(scheduling_strategy=place).remote(parcel) for place in places]
    for node, call in zip(nodes, calls, strict=True):
        try:
            with unwrapped():
                ray.get(call, timeout=NODE_SECONDS)
        except (ray.exceptions.RayTaskError, ray.exceptions.GetTimeoutError) as error:
            raise UsageError(
                f"The node {node['NodeManagerAddress']} cannot run textprep ({last_line(error)}). "
                f"{SAME_TEXTPREP}"
            ) from None
