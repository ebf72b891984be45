apiVersion: apps/v1
kind: Deployment
metadata:
  name: nextitem-serving
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: nextitem
      app.kubernetes.io/component: serving
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nextitem
        app.kubernetes.io/component: serving
    spec:
      shareProcessNamespace: true # Process 1 ignores a SIGTERM that it has no handler for.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000 # The job's user, which owns the versions.
        runAsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nextitem
              app.kubernetes.io/component: serving
      containers:
        - name: serving
          image: nextitem-serving
          ports:
            - name: grpc
              containerPort: 8500
            - name: rest
              containerPort: 8501
          # TF Serving opens no port until a version has loaded. Give the first night a day.
          startupProbe:
            tcpSocket:
              port: rest
            periodSeconds: 10
            failureThreshold: 8640
          # The metadata needs a loaded version. The status is 200 even when all are unloaded.
          readinessProbe:
            httpGet:
              path: /v1/models/nextitem/metadata
              port: rest
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /v1/models/nextitem
              port: rest
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep:
                seconds: 10 # Go on answering until the Service sends no more requests.
          resources:
            requests:
              cpu: "1"
              memory: 4Gi # Two versions are in memory during a switch.
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: nextitem-models
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
---
apiVersion: v1
kind: Service
metadata:
  name: nextitem
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: nextitem
    app.kubernetes.io/component: serving
  ports:
    - name: grpc
      port: 8500
      targetPort: grpc
    - name: rest
      port: 8501
      targetPort: rest
---
# TF Serving has no authentication, so only this namespace's pods with the label may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nextitem-serving
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: nextitem
      app.kubernetes.io/component: serving
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              nextitem-client: "true"
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nextitem-serving
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # A server that waits for a version blocks no drain.
  selector:
    matchLabels:
      app.kubernetes.io/name: nextitem
      app.kubernetes.io/component: serving
