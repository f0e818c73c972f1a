# docs/kubernetes.md says where the sizes come from.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sfdist
  namespace: sfdist
spec:
  entrypoint: sfdist train run_dir=/runs/default
  backoffLimit: 3 # each retry gets a new cluster, and resumes from the same run_dir
  preRunningDeadlineSeconds: 3600 # pods that wait for ever for one another would hold their nodes
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  submitterPodTemplate: # it inherits nothing from the cluster's pods
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: sfdist
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 512Mi}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # it holds the driver, and no work
        object-store-memory: "268435456"
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          securityContext: *pod-security
          containers:
            - name: ray
              image: sfdist
              securityContext: *container-security
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
              lifecycle:
                preStop:
                  exec: {command: [python, /opt/sfdist/k8s/stop_jobs.py]}
              env: &variables
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "60"}
                - {name: SFDIST_LOCK_WAIT_S, value: "300"} # the last try's pods may still be ending
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - name: WANDB_API_KEY
                  valueFrom:
                    secretKeyRef: {name: wandb, key: api-key, optional: true}
              volumeMounts: &mounts
                - {name: runs, mountPath: /runs}
                - {name: config, mountPath: /config, readOnly: true}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes: &volumes
            - name: runs
              persistentVolumeClaim: {claimName: sfdist-runs}
            - name: config
              configMap: {name: sfdist-config, optional: true}
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 512Mi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams:
          object-store-memory: "268435456"
        template:
          spec:
            restartPolicy: Never
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: 120
            securityContext: *pod-security
            containers:
              - name: ray
                image: sfdist
                securityContext: *container-security
                resources:
                  requests: {cpu: "2", memory: 4Gi}
                  limits: {cpu: "2", memory: 4Gi}
                lifecycle:
                  preStop: # when all pods go at once, the head needs these to save
                    sleep: {seconds: 25}
                env: *variables
                volumeMounts: *mounts
            volumes: *volumes
