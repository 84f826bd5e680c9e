apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector: { app.kubernetes.io/name: agent }
  ports:
    # By number: before version 1.32, Kubernetes does not look up a sidecar's named ports.
    - { name: a2a, port: 80, targetPort: 8080 }
