# ray up cluster/launcher-aws.yaml
# ray dashboard cluster/launcher-aws.yaml    # a tunnel to 127.0.0.1:8265, for `ray job submit`
# The nodes hold only Ray. A job brings the rest, with runtime-env.yaml.
# Make two instance profiles first, each with a role of the same name. The head's role needs
# launcher-aws-head-policy.json, and the workers' role that policy's last statement.
cluster_name: textprep
auth_mode: token
max_workers: 8
provider: {type: aws, region: us-east-1, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
docker: {image: "rayproject/ray:2.61.0-py311-cpu", container_name: ray}
setup_commands: []

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the driver runs here, and no task
    node_config:
      InstanceType: m7i.xlarge
      # Ray's default role lacks iam:PassRole, and so could start no worker that has a profile.
      IamInstanceProfile: {Name: my-textprep-head}
  worker:
    min_workers: 2
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m7i.4xlarge
      InstanceMarketOptions: {MarketType: spot}  # a lost node's tasks run again
      IamInstanceProfile: {Name: my-textprep-workers}  # reads the input, writes the output
