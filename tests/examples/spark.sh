#!/usr/bin/env bash
# The launchers of examples/spark on real Spark, whose programs must be on PATH: first in one process,
# and then on a standalone cluster whose workers have network namespaces of their own.
# Usage: spark.sh TRAIN_DISTRIBUTED   The other examples lie beside it.
# shellcheck disable=SC2086  # ${on[N]} is several words
set -euo pipefail
# shellcheck source=tests/examples/loopback.sh
source "$(dirname "$0")/loopback.sh"
# shellcheck source=tests/examples/processes.sh
source "$(dirname "$0")/processes.sh"
# shellcheck source=tests/examples/hosts.sh
source "$(dirname "$0")/hosts.sh"
need_data video/50salads
launchers=$(dirname "$0")/../../examples/spark
examples=$(realpath "$(dirname "$1")")
export SPARK_LOCAL_IP=10.77.0.1 SPARK_LOCAL_HOSTNAME=10.77.0.1 SPARK_LOCAL_DIRS=$work
program='spark-submit'
spark=(--conf spark.ui.enabled=false --conf spark.default.parallelism=9)

# Stand-ins that note their process ids and arguments, and then become the real programs.
mkdir "$work/noting"
for name in train_distributed train_neuron_parallel; do
  printf '#!/bin/sh\necho $$ "$@" >>"%s"\nexec "%s" "$@"\n' "$work/started" "$examples/$name" \
    >"$work/noting/$name"
  chmod +x "$work/noting/$name"
done
last_started() { grep -F -- "$1" "$work/started" | tail -n 1 | cut -d' ' -f1; }
has_started() { (($(grep -cF -- "$1" "$work/started") == $2)); }
none_is_left() {
  while read -r id _; do
    [[ $(ps -o state= -p "$id") =~ ^Z?$ ]] || give_up "The process $id is left."
  done <"$work/started"
  : >"$work/started"
}

cnn=("$launchers/train.py" cnn --examples "$work/noting" --data /usr/share/datasets/fashion-mnist
  --epochs 2 --order fifo --checkpoint-seconds 0.5 --slowdown 1 --step-ms 3)
start job spark-submit "${spark[@]}" --master 'local[2]' "${cnn[@]}" --out "$work/none" --tasks 3
ends job 1
grep -q 'Spark has 2 slots' "$work/job.out"

# A worker is killed, and then the server. Both are replaced.
start job spark-submit "${spark[@]}" --master 'local[2]' "${cnn[@]}" --out "$work/local"
await job test -f "$work/local/checkpoint.safetensors"
kill -KILL "$(last_started '--process 1')"
await job grep -q 'worker 2 has joined' "$work/job.err"
kill -KILL "$(last_started '--role server')"
ends job 0
has_started '--role server' 2
python3 -m json.tool "$work/job.out" >/dev/null || give_up "The output is not one object."
within epochs 2 2 "$work/job.out"
within accuracy 0.85 1 "$work/job.out"
none_is_left

master=spark://10.77.0.1:7077
start master spark-class org.apache.spark.deploy.master.Master --host 10.77.0.1
for host in 2 3; do
  add_host $host
  SPARK_LOCAL_IP=10.77.0.$host SPARK_LOCAL_HOSTNAME=10.77.0.$host start "worker$host" ${on[host]} \
    spark-class org.apache.spark.deploy.worker.Worker --cores 1 --memory 1g --work-dir "$work/$host" $master
done
for host in 2 3; do await "worker$host" grep -q 'Successfully registered' "$work/worker$host".{out,err}; done
spark+=(--master "$master" --executor-cores 1)

# Under dynamic allocation an executor is killed, and the run ends as the first one did.
start job spark-submit "${spark[@]}" --conf spark.dynamicAllocation.enabled=true \
  --conf spark.dynamicAllocation.maxExecutors=2 "${cnn[@]}" --out "$work/dynamic" --across-hosts
await job test -f "$work/dynamic/checkpoint.safetensors"
kill -KILL "$(pgrep -P "${pids[worker3]}" java)"
ends job 0
within epochs 2 2 "$work/job.out"
within joined_workers 1 9 "$work/job.out"
cmp "$work"/{local,dynamic}/weights.safetensors
none_is_left

# A node is killed, with the same result as on threads. The table has quotes, and its columns in
# another order.
mkdir "$work/videos"
ln -s "$(realpath "$SENNIT_DATA")"/video/50salads/{*.npy,classes.txt,test_videos.tsv} "$work/videos"
awk -v OFS='\t' '{ print $3, $2, "\"" $1 "\"" }' "$SENNIT_DATA/video/50salads/train_videos.tsv" \
  >"$work/videos/train_videos.tsv"
video=(--data "$work/videos" --epochs 5 --out)
start job spark-submit "${spark[@]}" "$launchers/train.py" d-lstm --examples "$work/noting" \
  --across-hosts "${video[@]}" "$work/spark"
await job test -f "$work/spark/checkpoint.safetensors"
kill -KILL "$(last_started '--process 1')"
ends job 0
has_started --resume 2
within accuracy 0.5 1 "$work/job.out"
"$examples/train_neuron_parallel" --nodes 2 "${video[@]}" "$work/threads" >/dev/null 2>&1
cmp "$work"/{spark,threads}/weights.safetensors

# A file of jobs is checked before any job starts.
refuses_jobs() {
  echo "$1" >"$work/jobs.json"
  if spark-submit --master 'local[1]' "$launchers/order_jobs.py" --file "$work/jobs.json" >"$work/out" 2>&1 ||
    ! grep -qF -- "$2" "$work/out"; then
    give_up "order_jobs.py did not refuse $1 with: $2"
  fi
}
refuses_jobs '[{"kind": "a", "command": ["true"], "arival": 9}]' 'job 0 has "arival"'
refuses_jobs '[{"kind": null, "command": ["true"]}]' '"kind" is null'

expect 0 '"fifo-t": {"mean_completion"' "${spark[@]}" "$launchers/order_jobs.py" --examples "$examples"
cat "$work/out"
python3 - "$work/out" <<'END'
import json, sys
runs = json.load(open(sys.argv[1]))
assert all(sorted(run["order"]) == list(range(32)) for run in runs.values())
moved = {name: max(abs(i - job) for i, job in enumerate(run["order"])) for name, run in runs.items()}
assert moved["fifo"] < moved["fifo-t"]
END
