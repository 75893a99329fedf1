#!/usr/bin/env bash
#SBATCH --job-name=textprep
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
# sbatch cluster/slurm.sh build jobs/nightly.toml
# Submit it from a checkout that every node mounts, after `make setup`.
set -euo pipefail

export PATH="$PWD/.venv/bin:$PATH" RAY_USAGE_STATS_ENABLED=0
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_ADDRESS="$SLURMD_NODENAME:6379"

# Slurm runs this script on the first node, and ends Ray everywhere when the script ends.
# Left to itself, Ray would count the machine's cores and not the job's.
ray start --head --port=6379 --include-dashboard=false --num-cpus="$SLURM_CPUS_ON_NODE"
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --cpus-per-task="$SLURM_CPUS_ON_NODE" \
        --exclude="$SLURMD_NODENAME" \
        ray start --address="$RAY_ADDRESS" --num-cpus="$SLURM_CPUS_ON_NODE" --block &
fi

# Tasks are sized for the cores at hand, so give the nodes five minutes to join.
timeout 300 python -c "
import ray, time
ray.init()
while len(ray.nodes()) < $SLURM_JOB_NUM_NODES:
    time.sleep(1)"

python -m textprep "$@"
