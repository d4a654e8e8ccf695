#!/usr/bin/env bash
# The distributed examples on threads, and as real processes over TCP that die, stall or disagree.
# Usage: distributed.sh TRAIN_DISTRIBUTED   The other examples lie beside it.
set -euo pipefail
# shellcheck source=tests/examples/processes.sh
source "$(dirname "$0")/processes.sh"
need_data video/50salads jobs
examples=$(dirname "$1")
export SENNIT_TOKEN=0123456789abcdef0123456789abcdef

cnn=(--items 96 --batch 4 --filters 8 --local-steps 2 --learning-rate 0.005 --step-ms 1 --json)
expect 0 --policy --help
expect 2 'numbers above 0' --slowdown 1,,x
expect 2 --policy --policy other
for policy in sync proportional async b-apu; do
  expect 0 '"seconds_to_target":' "${cnn[@]}" --epochs 24 --policy $policy --target 0.8 \
    --out "$work/cnn" --trace "$work/trace.json"
  within accuracy 0.9 1
  within seconds_to_target 0 1e9
done
grep -q 'worker 4, ' "$work/err"
grep -q traceEvents "$work/trace.json"
expect 1 'no longer finite' "${cnn[@]:0:6}" --epochs 99 --learning-rate 1e9 --out "$work/diverged"
grep -q Rejected "$work/err"
expect 1 'no longer finite' --items 64 --batch 8 --epochs 6 --learning-rate 1e9 --out "$work/diverged"
program=$examples/train_cnn
expect 0 '"classes":["' --out "$work/cnn" --json \
  --predict /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz

# meet COUNT COMMAND...: starts the processes 0 to COUNT - 1. The last also gets the words of $odd.
meet() {
  start 0 "${@:2}" --processes "$1"
  await 0 grep -q 'Listening on port' "$work/0.err"
  port=$(sed -n 's/Listening on port //p' "$work/0.err")
  for ((process = 1; process < $1; ++process)); do
    local extra=()
    ((process < $1 - 1)) || read -ra extra <<<"${odd:-}"
    start $process "${@:2}" --processes "$1" --process $process --port "$port" "${extra[@]}"
  done
}

# A worker dies and is started again, and another stalls and wakes. Both join again.
long=("$1" "${cnn[@]}" --epochs 40 --slowdown 2 --timeout 3)
meet 3 "${long[@]}" --out "$work/faults" --policy sync --codec int8 --overlap
await 0 test -f "$work/faults/checkpoint.safetensors"
kill -KILL "${pids[1]}"
kill -STOP "${pids[2]}"
ends 1 137
start 1 "${long[@]}" --codec int8 --processes 3 --process 1 --port "$port"
await 0 grep -q 'worker 3 has been silent for 3 s' "$work/0.err"
kill -CONT "${pids[2]}"
ends 0 0 'worker 2 is gone'
ends 1 0
ends 2 0
within dropped_workers 2 2 "$work/0.out"
within joined_workers 2 2 "$work/0.out"
within samples 3840 3840 "$work/0.out"
within accuracy 0.9 1 "$work/0.out"

# The server dies, and its worker waits for the next one, which goes on from the checkpoint.
meet 2 "${long[@]}" --out "$work/waits"
await 0 test -f "$work/waits/checkpoint.safetensors"
kill -KILL "${pids[0]}"
ends 0 137
cp -r "$work/waits" "$work/restart"
start 0 "${long[@]}" --out "$work/waits" --processes 2 --port "$port" --resume
ends 0 0
ends 1 0
within epochs 40 40 "$work/0.out"

# A restart may have another number of workers.
program=$1
expect 0 '"epochs":40' "${long[@]:1}" --out "$work/restart" --resume
within accuracy 0.9 1

odd='--classes 11' meet 2 "${long[@]}" --out "$work/other"
ends 0 1 'worker 2'
ends 1 1 'model'

# One without the token is turned away, and does not keep the rightful one out.
start 0 "$1" "${cnn[@]}" --processes 2 --out "$work/token"
await 0 grep -q 'Listening on port' "$work/0.err"
second=("${cnn[@]}" --processes 2 --process 1 --port "$(sed -n 's/Listening on port //p' "$work/0.err")")
SENNIT_TOKEN=${SENNIT_TOKEN//0/1} expect 1 token "${second[@]}"
start 1 "$1" "${second[@]}"
ends 1 0
ends 0 0
(unset SENNIT_TOKEN && expect 1 SENNIT_TOKEN "${second[@]}")

program=$examples/train_neuron_parallel
video=(--items 2 --batch 1 --epochs 20 --hidden 31 --learning-rate 0.02 --json)
expect 0 --form --help
expect 0 '"megabytes_per_epoch":' "${video[@]}" --nodes 3 --out "$work/cluster"
within accuracy 0.9 1
expect 0 '"updates":3' "${video[@]}" --nodes 2 --out "$work/video" --stop-after 3
expect 0 '"updates":40' "${video[@]}" --nodes 1 --form server --out "$work/video" --resume
within accuracy 0.9 1
for form in cluster server; do
  meet 2 "$program" "${video[@]}" --form $form --out "$work/video"
  ends 1 0
  ends 0 0
  within accuracy 0.9 1 "$work/0.out"
done
meet 2 "$program" --items 2 --hidden 8 --epochs 1e6 --out "$work/endless"
await 0 test -f "$work/endless/checkpoint.safetensors"
kill -KILL "${pids[1]}"
ends 1 137
ends 0 1 'rank 1 is gone'
program=$examples/train_video
expect 0 add_oil --out "$work/video" --predict "$SENNIT_DATA/video/50salads/train_features.npy"

program=$examples/schedule_jobs
printf 'Arrival;Duration;Estimate\r\n0;10;10\r\n1;9;9\r\n2;1;1\r\n' >"$work/jobs.csv"
expect 0 '"fifo-t":{"mean_completion":12.66' "$work/jobs.csv" --servers 1 --json --list
grep -qF '"order":[0,2,1]}}' "$work/out"
expect 0 'on a real queue' "$work/jobs.csv" --servers 1 --real 0.001
expect 0 '5000 jobs' "$SENNIT_DATA/jobs/yarn-gput5000.csv" --seeds 1
echo '3;-1;1' >>"$work/jobs.csv"
expect 1 'line 5' "$work/jobs.csv"
printf 'arrival;duration\n0;5\n1.008;7\n' >"$work/jobs.csv"
expect 1 'line 3: 1.008 may be thousands' "$work/jobs.csv"
echo '2.5;1' >>"$work/jobs.csv"
expect 0 '3 jobs' "$work/jobs.csv"
expect 2 FILE
expect 0 null --dispatch <<'END'
{"do": "observe", "kind": "long", "seconds": 9}
{"do": "observe", "kind": "short", "seconds": 1}
{"do": "submit", "id": 0, "kind": "long", "arrival": 0}
{"do": "submit", "id": 1, "kind": "short", "arrival": 7}
{"do": "submit", "id": 2, "kind": "short", "arrival": 9}
{"do": "next"}
{"do": "next"}
{"do": "next"}
{"do": "next"}
END
[[ $(xargs <"$work/out") == '1 0 2 null' ]]
