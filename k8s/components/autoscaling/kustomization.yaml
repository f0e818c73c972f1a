# Workers are added as a job asks for them, up to each group's maxReplicas.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayJob}
    patch: |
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
