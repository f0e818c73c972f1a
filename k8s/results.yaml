# A pod that shows the runs' volume for an hour, for `kubectl cp`.
apiVersion: v1
kind: Pod
metadata:
  name: results
  namespace: sfdist
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 0
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: results
      image: busybox:1.37.0
      command: [sleep, "3600"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {cpu: 500m, memory: 256Mi}
      volumeMounts:
        - {name: runs, mountPath: /runs, readOnly: true}
  volumes:
    - name: runs
      persistentVolumeClaim: {claimName: sfdist-runs}
