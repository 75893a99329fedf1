# From the checkout's root:
#   ray job submit --working-dir . --runtime-env cluster/runtime-env.yaml -- python -m textprep ...
# textprep itself travels in the working folder. These pins leave out Ray, which is the cluster's.
pip: requirements/cluster.txt
# Beside what .gitignore names.
excludes: [/.git, /.ci, /benchmarks, /data, /docs, /tests]
env_vars:
  HF_HUB_DISABLE_PROGRESS_BARS: "1"
  OPENBLAS_NUM_THREADS: "1"
