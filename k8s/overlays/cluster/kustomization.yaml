# A standing cluster for `ray job submit`: the job's cluster, without the job.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../../base]
patches:
  - target: {kind: RayJob}
    options: {allowKindChange: true}
    patch: |
      - {op: replace, path: /kind, value: RayCluster}
      - {op: move, from: /spec/rayClusterSpec, path: /cluster}
      - {op: remove, path: /spec}
      - {op: move, from: /cluster, path: /spec}
