# Kustomize adds a digest to a ConfigMap's name, and knows nothing of where KubeRay refers to one.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: RayJob, path: spec/rayClusterSpec/headGroupSpec/template/spec/volumes/configMap/name}
      - {kind: RayJob, path: spec/rayClusterSpec/workerGroupSpecs/template/spec/volumes/configMap/name}
      - {kind: RayCluster, path: spec/headGroupSpec/template/spec/volumes/configMap/name}
      - {kind: RayCluster, path: spec/workerGroupSpecs/template/spec/volumes/configMap/name}
