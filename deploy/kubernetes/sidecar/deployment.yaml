apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: agent }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The agent stops first. What it leaves of this is for fetchgate's drain.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }

      initContainers:
        # If the ruleset does not load, the agent does not start.
        - name: firewall
          image: fetchgate-firewall
          args: [--file, /etc/firewall/fetchgate.nft]
          volumeMounts:
            - { name: firewall, mountPath: /etc/firewall, readOnly: true }
          resources:
            requests: { cpu: 10m, memory: 16Mi }
            limits: { memory: 64Mi }
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [NET_ADMIN] }

        - name: fetchgate
          image: fetchgate
          restartPolicy: Always # a sidecar: ready before the agent starts, and stopped after it
          ports:
            - { name: admin, containerPort: 9128 }
            - { name: a2a, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          volumeMounts:
            - { name: policy, mountPath: /etc/fetchgate, readOnly: true }
            - { name: state, mountPath: /var/lib/fetchgate }
            - { name: trust, mountPath: /run/fetchgate }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            # Above limits.memory, 64 MiB and the volume `trust` together.
            limits: { cpu: "1", memory: 640Mi }
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

      containers:
        - name: agent
          image: my-agent
          envFrom:
            - configMapRef: { name: fetchgate-agent-env }
          volumeMounts:
            # Certificates only. The CA's key is in `state`.
            - { name: trust, mountPath: /run/fetchgate, readOnly: true }
          securityContext:
            # The firewall confines this uid alone, so the agent must not be able to leave it.
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }

      volumes:
        - name: firewall
          configMap: { name: fetchgate-firewall }
        - name: policy
          configMap: { name: fetchgate-policy }
        - name: state
          emptyDir: { sizeLimit: 7Gi } # above store.quota and limits.spool together
        - name: trust
          emptyDir: { medium: Memory, sizeLimit: 8Mi }
