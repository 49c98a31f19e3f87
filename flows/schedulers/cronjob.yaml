# Runs flows/nightly.yaml in one pod each night. Set the image and the URLs, then:
#   kubectl create configmap anchorflow-flows --from-file=flows/nightly.yaml
#   kubectl create secret generic anchorflow-storage --from-env-file=FILE_OF_AWS_VARIABLES
#   kubectl apply -f flows/schedulers/cronjob.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: anchorflow-nightly
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      podFailurePolicy:
        rules:
          # Status 2 is bad input: a retry would fail too.
          - action: FailJob
            onExitCodes: {containerName: anchorflow, operator: In, values: [2]}
          # An evicted job resumes where it stopped.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: anchorflow
              # Any image in which this project is installed with its s3 extra.
              image: registry.example.com/anchorflow:0.1.0
              command: [anchorflow, run, /flows/nightly.yaml, --json]
              env:
                - {name: CORPUS, value: "s3://example-bucket/corpus"}
                - {name: RUN, value: "s3://example-bucket/runs/news"}
                - {name: SCORED, value: "s3://example-bucket/scored"}
                - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
              envFrom:
                - secretRef: {name: anchorflow-storage}
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
              volumeMounts:
                - {name: flows, mountPath: /flows, readOnly: true}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: flows
              configMap: {name: anchorflow-flows}
            - name: scratch
              emptyDir: {}
