# A learner on a GPU, fed by collectors on spot nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../../base]
components: [../../components/autoscaling]
configMapGenerator:
  - {name: sfdist-config, files: [train.yaml]}
patches:
  - {target: {kind: RayJob}, path: groups.yaml}
images:
  - {name: sfdist-cuda, newName: sfdist-cuda, newTag: 0.1.0}
