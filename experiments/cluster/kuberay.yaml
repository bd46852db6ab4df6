# A TEMPLATE THAT HAS NOT BEEN RUN. Its pods and volume claim are checked against the Kubernetes schemas, and its
# groups against the reader of Ray's autoscaler. It needs the KubeRay operator, and an image with npu-dse installed.
# Send studies with `ray job submit`, and `--out /results/NAME`; docs/clusters.md walks through it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: npu-dse-results
  namespace: default  # That of the cluster: a pod can use no other's claim.
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: npu-dse
  namespace: default
spec:
  rayVersion: "2.61.0"  # That of the image, which every node runs: build it with ray==2.61.0.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}  # Its cores are left to the driver and MLflow.
    template:
      spec:
        securityContext: {fsGroup: 100}  # A new volume is root's, and Ray's images do not run as root.
        containers:
          - name: head
            image: &image registry.example.com/npu-dse:0.2.0
            env:
              - {name: MLFLOW_TRACKING_URI, value: "sqlite:////results/mlflow.db"}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: results, mountPath: /results}
        volumes:
          - name: results
            persistentVolumeClaim: {claimName: npu-dse-results}
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1
      maxReplicas: 32
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              resources:
                limits: {cpu: "16", memory: 16Gi}
