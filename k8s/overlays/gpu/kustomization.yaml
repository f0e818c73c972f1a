# A learner on a GPU, fed by collectors on spot nodes. Needs the CUDA image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../../base]
configMapGenerator:
  - {name: sfdist-config, files: [train.yaml]}
patches:
  - {target: {kind: RayJob}, path: groups.yaml}
