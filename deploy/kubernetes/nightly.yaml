apiVersion: batch/v1
kind: CronJob
metadata:
  name: nextitem-nightly
spec:
  schedule: "30 2 * * *" # After the day's log is whole.
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid # Every night writes the same run folder.
  startingDeadlineSeconds: 21600 # A missed start is made up for within 6 hours.
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      # 12 hours for all attempts, so that a run that hangs does not hold up the next night.
      activeDeadlineSeconds: 43200
      backoffLimit: 2 # A retry goes on from the last stage or checkpoint.
      podFailurePolicy:
        rules:
          # Bad input (2) and a refusal (3) would only happen again.
          - action: FailJob
            onExitCodes:
              containerName: nextitem
              operator: In
              values: [2, 3]
          # A drained or preempted node uses up no retry.
          - action: Ignore
            onPodConditions:
              - type: DisruptionTarget
                status: "True"
      podReplacementPolicy: Failed # Wait until the old pod has stored its checkpoint and gone.
      template:
        metadata:
          labels:
            app.kubernetes.io/name: nextitem
            app.kubernetes.io/component: nightly
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120 # To end the steps in progress and store a checkpoint.
          # As process 1, the command would ignore SIGTERM in the stages that have no handler.
          shareProcessNamespace: true
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000 # The image names its user, and `runAsNonRoot` needs a number.
            runAsGroup: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: nextitem
              image: nextitem
              args:
                - run
                - /data/logs
                - --items=/data/products.csv
                - --config=/etc/nextitem/settings.toml
                - --out=/runs/nightly
                - --warm-start=/runs/nightly
                - --publish=/models/nextitem
                - --json
              env:
                - name: HOME # Keras writes a file there.
                  value: /tmp
                - name: XDG_CACHE_HOME # Keeps the compiled training step for the next night.
                  value: /runs/.cache
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests:
                  cpu: "4"
                  memory: 8Gi
                  ephemeral-storage: 10Gi
                limits:
                  memory: 8Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: data
                  mountPath: /data
                  readOnly: true
                - name: settings
                  mountPath: /etc/nextitem
                  readOnly: true
                - name: runs
                  mountPath: /runs
                - name: models
                  mountPath: /models
                - name: tmp
                  mountPath: /tmp
          volumes:
            - name: data
              persistentVolumeClaim:
                claimName: nextitem-data
                readOnly: true # So that `fsGroup` leaves your files' group alone.
            - name: settings
              configMap:
                name: nextitem-settings
            - name: runs
              persistentVolumeClaim:
                claimName: nextitem-runs
            - name: models
              persistentVolumeClaim:
                claimName: nextitem-models
            - name: tmp
              emptyDir:
                sizeLimit: 10Gi
