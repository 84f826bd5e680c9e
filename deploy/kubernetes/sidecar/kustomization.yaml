apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../nftables
  - deployment.yaml
  - service.yaml
# A generated name carries a hash of the content, so a change rolls the pods.
configMapGenerator:
  - name: fetchgate-policy
    files: [fetchgate.toml]
  - name: fetchgate-agent-env
    envs: [agent.env]
# Add a newName to each, for your registry.
images:
  - { name: fetchgate, newTag: 0.1.0 }
  - { name: fetchgate-firewall, newTag: 0.1.0 }
  - { name: my-agent, newTag: latest }
