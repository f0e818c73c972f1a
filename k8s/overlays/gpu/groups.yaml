- {op: replace, path: /metadata/name, value: sfdist-gpu}
- {op: replace, path: /spec/entrypoint, value: sfdist train /config/train.yaml}
- {op: copy, from: /spec/rayClusterSpec/workerGroupSpecs/0, path: /spec/rayClusterSpec/workerGroupSpecs/1}

# The learner, its replay and the first collector, which is enough for the run to go on.
- {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/groupName, value: learner}
- {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/image, value: sfdist-cuda}
- op: replace
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    requests: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
    limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations
  value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

# The other collectors. Losing one costs a rollout, so they wait for no checkpoint. None is there at
# first, since KubeRay would hold the job back, and the GPU with it, until all of them run.
- {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/1/groupName, value: collectors}
- {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/1/replicas, value: 0}
- {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/1/minReplicas, value: 0}
- {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/1/maxReplicas, value: 2}
- {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/containers/0/lifecycle}
# Put your provider's label and taint for spot nodes here.
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/nodeSelector
  value: {capacity-type: spot}
- op: add
  path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/tolerations
  value: [{key: capacity-type, operator: Equal, value: spot, effect: NoSchedule}]
