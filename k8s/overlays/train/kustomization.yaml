# One training run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../../base]
configMapGenerator:
  - {name: sfdist-config, files: [train.yaml]}
patches:
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /metadata/name, value: sfdist-train}
      - {op: replace, path: /spec/entrypoint, value: sfdist train /config/train.yaml}
