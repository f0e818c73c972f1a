# One training run that is kept in a bucket, for a cluster with no shared volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../../base]
components: [../../components/s3]
configMapGenerator:
  - {name: sfdist-config, files: [train.yaml]}
patches:
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /metadata/name, value: sfdist-s3}
      - {op: replace, path: /spec/entrypoint, value: sfdist train /config/train.yaml}
