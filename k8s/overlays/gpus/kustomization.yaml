# As the gpu overlay, with four learners on the four GPUs of one node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sfdist
resources: [../gpu]
configMapGenerator:
  - {name: sfdist-config, behavior: replace, files: [train.yaml]}
patches:
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /metadata/name, value: sfdist-gpus}
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {cpu: "5", memory: 24Gi, nvidia.com/gpu: "4"}
          limits: {cpu: "5", memory: 24Gi, nvidia.com/gpu: "4"}
      # NCCL may pass gradients through /dev/shm, which is the last volume.
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/volumes/-1/emptyDir/sizeLimit, value: 2Gi}
