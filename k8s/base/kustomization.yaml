apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, volume.yaml, rayjob.yaml]
configurations: [references.yaml]
images:
  - {name: sfdist, newName: sfdist, newTag: 0.1.0}
