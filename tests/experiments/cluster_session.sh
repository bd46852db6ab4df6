# The commands of docs/clusters.md, against a loopback sshd. test_clusters.py runs this from the root of the checkout,
# as the first process of new network, PID and mount namespaces: all that it starts ends with it, and sees only loopback.
set -eux
work=$1
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/sshd /run/tmp
export TMPDIR=/run/tmp RAY_TMPDIR=/run/tmp
/usr/sbin/sshd -f "$work/sshd_config" -E "$work/sshd.log"

cluster=$work/cluster.yaml
ray up --yes --no-config-cache "$cluster"
ray submit "$cluster" experiments/run_sweep.py mine/study.yaml
ray rsync-down "$cluster" results/small/ "$work/submitted/"

ray job submit --address http://127.0.0.1:8265 --working-dir "$work/mine" -- \
  env MLFLOW_TRACKING_URI="sqlite:///$work/job.db" dse run study.yaml --out "$work/job"
