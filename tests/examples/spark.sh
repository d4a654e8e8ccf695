#!/usr/bin/env bash
# The launchers of examples/spark on real Spark, whose spark-submit must be on PATH.
# Usage: spark.sh TRAIN_DISTRIBUTED   The other examples lie beside it.
set -euo pipefail
# shellcheck source=tests/examples/loopback.sh
source "$(dirname "$0")/loopback.sh"
# shellcheck source=tests/examples/processes.sh
source "$(dirname "$0")/processes.sh"
need_data video/50salads
launchers=$(dirname "$0")/../../examples/spark
examples=$(realpath "$(dirname "$1")")
export SPARK_LOCAL_IP=127.0.0.1
program='spark-submit'
spark=(--conf spark.driver.host=127.0.0.1 --conf spark.driver.bindAddress=127.0.0.1
  --conf spark.ui.enabled=false)

# Stand-ins that note their process ids, and then become the real programs.
mkdir "$work/noting"
cat >"$work/noting/train_distributed" <<END
#!/bin/sh
echo \$\$ >>"$work/workers"
exec "$examples/train_distributed" "\$@"
END
chmod +x "$work/noting/train_distributed"

# A worker dies, which ends the job and all other workers. A restart goes on from the checkpoint.
cnn=("${spark[@]}" --master 'local[4]' "$launchers/train.py" cnn --examples "$work/noting"
  --data /usr/share/datasets/fashion-mnist --out "$work/cnn" --epochs 2)
start job spark-submit "${cnn[@]}"
await job test -f "$work/cnn/checkpoint.safetensors"
kill -KILL "$(tail -n 1 "$work/workers")"
wait "${pids[job]}" && give_up "The job went on without a worker."
grep -qE 'Process . ended with' "$work"/job.{out,err}
while read -r worker; do
  [[ $(ps -o state= -p "$worker") =~ ^Z?$ ]] || give_up "The worker $worker is left."
done <"$work/workers"
expect 0 '"epochs":2' "${cnn[@]}" --resume
within accuracy 0.85 1

# On executors of their own, with the same result as on threads. The table has quotes, and its
# columns in another order.
mkdir "$work/videos"
ln -s "$(realpath "$SENNIT_DATA")"/video/50salads/{*.npy,classes.txt,test_videos.tsv} "$work/videos"
awk -v OFS='\t' '{ print $3, $2, "\"" $1 "\"" }' "$SENNIT_DATA/video/50salads/train_videos.tsv" \
  >"$work/videos/train_videos.tsv"
video=(--data "$work/videos" --epochs 5 --out)
expect 0 '"accuracy":' "${spark[@]}" --master 'local-cluster[2,1,1024]' "$launchers/train.py" d-lstm \
  --examples "$examples" --tasks 2 --across-hosts "${video[@]}" "$work/spark"
within accuracy 0.5 1
"$examples/train_neuron_parallel" --nodes 2 "${video[@]}" "$work/threads" >/dev/null 2>&1
cmp "$work"/{spark,threads}/weights.safetensors

expect 0 '"fifo-t": {"mean_completion"' "${spark[@]}" --master 'local[2]' "$launchers/order_jobs.py" \
  --examples "$examples"
cat "$work/out"
python3 - "$work/out" <<'END'
import json, sys
runs = json.load(open(sys.argv[1]))
assert runs["fifo"]["order"] == list(range(32)) == sorted(runs["fifo-t"]["order"])
assert runs["fifo-t"]["order"] != runs["fifo"]["order"]
END
