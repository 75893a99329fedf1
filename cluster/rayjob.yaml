# kubectl apply -f cluster/rayjob.yaml
# One build on a cluster of its own. Needs KubeRay 1.6, the Dockerfile's image, and a secret
# named textprep-storage that holds the AWS_* variables.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: textprep}
spec:
  entrypoint: python -m textprep build /app/jobs/nightly.toml
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # the driver runs here, and no task
      template:
        spec:
          containers:
            - name: head
              image: my-registry/textprep
              envFrom: [{secretRef: {name: textprep-storage}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: my-registry/textprep
                envFrom: [{secretRef: {name: textprep-storage}}]
                resources: {limits: {cpu: "8", memory: 32Gi}}
