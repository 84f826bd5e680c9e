apiVersion: apps/v1
kind: Deployment
metadata:
  name: fetchgate
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: fetchgate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fetchgate }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35 # longer than preStop and limits.drain together
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: fetchgate }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }

      containers:
        - name: fetchgate
          image: fetchgate
          envFrom:
            - secretRef: { name: fetchgate-s3 }
          ports:
            - { name: proxy, containerPort: 3128 }
            - { name: links, containerPort: 8080 }
            - { name: admin, containerPort: 9128 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the listeners at once, before every node has dropped this endpoint.
            preStop:
              sleep: { seconds: 5 }
          volumeMounts:
            - { name: policy, mountPath: /etc/fetchgate, readOnly: true }
            - { name: ca, mountPath: /run/secrets/ca, readOnly: true }
            - { name: clients, mountPath: /run/secrets/clients, readOnly: true }
            - { name: state, mountPath: /var/lib/fetchgate }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            # Above limits.memory and 64 MiB together.
            limits: { cpu: "2", memory: 640Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

      volumes:
        - name: policy
          configMap: { name: fetchgate-policy }
        - name: ca
          secret: { secretName: fetchgate-ca, defaultMode: 0440 }
        - name: clients
          secret: { secretName: fetchgate-clients, defaultMode: 0440 }
        - name: state
          emptyDir: { sizeLimit: 2Gi } # above limits.spool
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fetchgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: fetchgate }
