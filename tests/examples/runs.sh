#!/usr/bin/env bash
# No training example loses a run or mixes two, and the distributed ones refuse ranks that disagree.
# It makes its own data.
# Usage: runs.sh TRAIN_DISTRIBUTED   The other examples lie beside it.
set -euo pipefail
# shellcheck source=tests/examples/processes.sh
source "$(dirname "$0")/processes.sh"
examples=$(dirname "$1")
export SENNIT_TOKEN=0123456789abcdef0123456789abcdef
python3 -B "$(dirname "$0")/tiny_data.py" "$work"
cnn=(--data "$work" --items 4 --classes 4 --filters 2 --batch 2 --threads 1 --json)
video=(--data "$work" --hidden 4 --threads 1 --json)

# holds FOLDER NAME...: just those.
holds() { diff <(ls -A "$1") <(printf '%s\n' "${@:2}" | sort); }

# A second run keeps the first, which can go on from its new place.
program=$examples/train_cnn
run=$work/run
expect 0 '"accuracy"' "${cnn[@]}" --epochs 3 --out "$work/whole"
expect 0 '"updates":3' "${cnn[@]}" --epochs 3 --out "$run" --stop-after 3
expect 0 '"accuracy"' "${cnn[@]}" --seed 1 --out "$run"
grep -qF -- "--out $run/earlier_runs/1" "$work/err"
expect 0 '"updates":6' "${cnn[@]}" --epochs 3 --out "$run/earlier_runs/1" --resume
diff -r "$work/whole" "$run/earlier_runs/1"

# A run that fails before its first checkpoint moves nothing. One that stops leaves no older model.
cp -r "$run" "$work/before"
expect 1 'no longer finite' "${cnn[@]}" --optimiser sgd --learning-rate 1e9 --out "$run"
diff -r "$work/before" "$run"
tuning=("${cnn[@]}" --epochs 2 --init "$run/weights.safetensors" --out "$run")
expect 0 '"updates":1' "${tuning[@]}" --stop-after 1
holds "$run" checkpoint.safetensors earlier_runs loss.csv loss.svg
diff -r -x earlier_runs "$work/before" "$run/earlier_runs/2"
expect 0 '"updates":4' "${tuning[@]}" --resume

# A kill while a run moves is undone.
mkdir "$run/earlier_runs/moving"
mv "$run"/{checkpoint.safetensors,loss.csv} "$run/earlier_runs/moving"
expect 0 '"updates":4' "${tuning[@]}" --resume
holds "$run/earlier_runs" 1 2

# Each program keeps what another has left.
program=$examples/train_neuron_parallel
expect 0 '"accuracy"' "${video[@]}" --epochs 1 --out "$run"
holds "$run" checkpoint.safetensors earlier_runs weights.safetensors
expect 1 'saved with --clip 1 ' "${video[@]}" --epochs 1 --out "$run" --resume --clip 2
program=$1
expect 0 '"accuracy"' "${cnn[@]}" --out "$run"
holds "$run" checkpoint.safetensors earlier_runs model.onnx weights.safetensors
holds "$run/earlier_runs" 1 2 3 4
expect 1 'saved with --policy b-apu' "${cnn[@]}" --out "$run" --resume --policy sync

# resumes NAME TEXT ARGUMENT...: from the samples, which those arguments and --stop-after 2 wrote.
resumes() {
  local program=$examples/$1 version
  for version in 1 2; do
    mkdir "$work/$1_$version"
    cp "$(dirname "$0")/samples/$1_checkpoint_$version.safetensors" "$work/$1_$version/checkpoint.safetensors"
    expect 0 "${@:2}" --out "$work/$1_$version" --resume
  done
}
resumes train_cnn '"updates":6' "${cnn[@]}" --epochs 3
resumes train_distributed '"epochs":30' "${cnn[@]}" --epochs 30
resumes train_neuron_parallel '"updates":6' "${video[@]}" --epochs 3

# Two runs cannot share a folder at once.
start first "$1" "${cnn[@]}" --epochs 1e6 --out "$work/busy"
await first test -f "$work/busy/checkpoint.safetensors"
expect 1 'in use by another process' "${cnn[@]}" --out "$work/busy"
kill -TERM "${pids[first]}"
ends first 130 --resume

# The workers' optimisers go on where they were.
sync=("${cnn[@]}" --policy sync --workers 2 --local-steps 1 --optimiser adam --epochs 6)
expect 0 '"updates":6' "${sync[@]}" --out "$work/sync"
grep -q 'worker 2, ' "$work/err"
if grep -q 'worker 3, ' "$work/err"; then exit 1; fi
expect 0 '"updates":2' "${sync[@]}" --out "$work/broken" --stop-after 2
expect 0 '"updates":6' "${sync[@]}" --out "$work/broken" --resume
cmp "$work"/{sync,broken}/weights.safetensors
expect 2 'at most one for each worker' "${cnn[@]}" --workers 2 --slowdown 1,1,2
expect 0 '"seconds_to_target"' "${cnn[@]}" --slowdown 1,1,2,4 --out "$work/slowed"
within training_seconds 0.005 1e9

# disagree TEXT ODD COMMAND...: two processes, of which the second also gets the words of ODD.
disagree() {
  local odd
  read -ra odd <<<"$2"
  start 0 "${@:3}" --processes 2 --out "$work/refused"
  await 0 grep -q 'Listening on port' "$work/0.err"
  start 1 "${@:3}" --processes 2 --process 1 --port "$(sed -n 's/Listening on port //p' "$work/0.err")" "${odd[@]}"
  ends 0 1 "$1"
  ends 1 1 "$1"
}
disagree 'clip_norm is 0.5 there, but 0' '--clip 0.5' "$1" "${cnn[@]}"
disagree '--learning-rate = 0.5, but the server has 0.05' '--learning-rate 0.5' "$1" "${cnn[@]}"
disagree 'trace.json, but the server has none' "--trace $work/trace.json" "$1" "${cnn[@]}"
disagree '--init = a file' "--init $work/sync/weights.safetensors" "$1" "${cnn[@]}"
disagree '--clip = 9, but rank 0 has 1' '--clip 9' "$examples/train_neuron_parallel" "${video[@]}"
