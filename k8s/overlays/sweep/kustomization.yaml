# A sweep, on workers that come and go with its trials.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../../base]
configMapGenerator:
  - {name: sfdist-config, files: [sweep.yaml]}
patches:
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /metadata/name, value: sfdist-sweep}
      - {op: replace, path: /spec/entrypoint, value: sfdist sweep /config/sweep.yaml}
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/maxReplicas, value: 8}
      - {op: add, path: /spec/rayClusterSpec/enableInTreeAutoscaling, value: true}
      - op: add
        path: /spec/rayClusterSpec/autoscalerOptions
        value:
          version: v2
          idleTimeoutSeconds: 60
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: 500m, memory: 512Mi}
