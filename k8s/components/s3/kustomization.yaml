# No volume. The pods get the AWS_ variables of the Secret named s3, if there is one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: sfdist-runs, namespace: sfdist}
  - target: {kind: RayJob}
    patch: |
      - {op: remove, path: /spec/rayClusterSpec/headGroupSpec/template/spec/volumes/0}
      - {op: remove, path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/volumeMounts/0}
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/envFrom
        value: [{secretRef: {name: s3, optional: true}}]
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/volumes/0}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/volumeMounts/0}
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/envFrom
        value: [{secretRef: {name: s3, optional: true}}]
