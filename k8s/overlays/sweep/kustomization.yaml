# A sweep, on workers that come and go with its trials.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../../base]
components: [../../components/autoscaling]
configMapGenerator:
  - {name: sfdist-config, files: [sweep.yaml]}
patches:
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /metadata/name, value: sfdist-sweep}
      - {op: replace, path: /spec/entrypoint, value: sfdist sweep /config/sweep.yaml}
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/maxReplicas, value: 8}
