# kubectl apply -f cluster/cronjob.yaml
# A refresh tokenizes only what changed, so it gets one pod. The image and secret are rayjob.yaml's.
apiVersion: batch/v1
kind: CronJob
metadata: {name: textprep-refresh}
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2  # a retry keeps the finished work
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: refresh
              image: my-registry/textprep
              command: [python, -m, textprep, build, /app/jobs/nightly.toml, --workers, "8"]
              envFrom: [{secretRef: {name: textprep-storage}}]
              resources: {limits: {cpu: "8", memory: 32Gi}}
              volumeMounts: [{name: shm, mountPath: /dev/shm}]
          volumes: [{name: shm, emptyDir: {medium: Memory}}]  # for --executor ray's object store
