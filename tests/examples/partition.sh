#!/usr/bin/env bash
# The partition program on the published graphs and on real models, and run_model on its stages.
# Usage: partition.sh PARTITION   run_model and train_partition_policy lie beside it.
set -euo pipefail
# shellcheck source=tests/examples/processes.sh
source "$(dirname "$0")/processes.sh"

# A recurrent network's batch is on its second axis.
net=$work/net.onnx
python3 -B "$(dirname "$0")/../partition/relu_model.py" 96 -1 7 >"$net"
expect 0 '"bytes": 5376,' "$net" --solver dp --json
expect 0 '"bytes": 16128,' "$net" --solver dp --json --batch 3
python3 -B "$(dirname "$0")/../partition/relu_model.py" -1 -1 7 >"$work/open.onnx"
expect 1 'more than its batch open' "$work/open.onnx"
expect 0 '"bytes": 1680,' "$work/open.onnx" --solver dp --json --shape 10,3,7
expect 0 '"bytes": 420,' "$work/open.onnx" --solver dp --json --shape 10,3,7 --precision int8
expect 1 '[10, 3, 8]' "$work/open.onnx" --shape 10,3,8
expect 1 'one --shape for each' "$work/open.onnx" --shape 10,3,7 --shape 1
expect 2 '--shape takes' "$work/open.onnx" --shape 10x3x7
expect 2 --precision "$net" --precision int3
expect 0 period "$net" --json --patience 100
within evaluations 101 1000

# The trainer's policy loads, and an earlier file of its name is kept.
trainer=$(dirname "$1")/train_partition_policy
for seed in 0 1; do "$trainer" "$work/trained" --problems 3 --evaluations 200 --seed $seed; done
if cmp -s "$work"/trained{,.earlier-1}; then give_up "Two seeds gave one policy."; fi
expect 0 period "$net" --load-policy "$work/trained.earlier-1" --evaluations 50

# A new search keeps all files of the one before it, and one that goes on keeps what it does not read.
mkdir "$work/kept"
files=(--evaluations 50 --out "$work/kept/best.json" --save-policy "$work/kept/policy")
expect 0 period "$net" "${files[@]}" --report "$work/kept/report.html"
cp -r "$work/kept" "$work/first"
expect 0 period "$net" "${files[@]}" --report "$work/kept/report.html" --batch 3 --seed 1
cmp "$work"/{first/best,kept/best.earlier-1}.json
cmp "$work"/{first/report,kept/report.earlier-1}.html
cmp "$work"/{first/policy,kept/policy.earlier-1}
expect 0 period "$net" "${files[@]}" --batch 3 --resume --load-policy "$work/kept/policy"
[[ $(find "$work/kept" -type f | wc -l) == 6 ]]
expect 2 'different files' "$net" --out "$work/same" --report "$work/same"

need_data partition caffe/nets relay onnx/squeezenet
graphs=$SENNIT_DATA/partition
nets=$SENNIT_DATA/caffe/nets

expect 0 --solver --help
expect 2 GRAPH
expect 2 --solver "$nets/lenet_deploy.prototxt" --solver other
expect 2 'its own devices' "$graphs/graphs/gnmt_training.json" --chip wormhole
expect 1 'only wormhole' "$nets/lenet_deploy.prototxt" --chip other
echo '{"columns": 2, "rows": "two"}' >"$work/chip.json"
expect 1 'chip.json: "rows" is "two"' "$nets/lenet_deploy.prototxt" --chip "$work/chip.json"
# ResNet-50's first layers are larger than Epiphany, and its weights larger than Tianjic.
expect 0 '"fits": true' "$nets/resnet50_deploy.prototxt" --chip epiphany --solver dp --json
grep -qE '"tiles": ([2-9]|[0-9]{2})' "$work/out"
expect 1 'and all cores hold 3514368' "$nets/resnet50_deploy.prototxt" --chip tianjic --precision int4 --solver equal
expect 2 'must not be the graph' "$nets/lenet_deploy.prototxt" --chip "$work/chip.json" --out "$work/chip.json"
expect 1 'no such folder' "$nets/lenet_deploy.prototxt" --report "$work/none/report.html"
echo '{"fpgas": [3]}' >"$work/split.json"
expect 1 '"fpgas" must list objects' "$graphs/graphs/gnmt_training.json" --score "$work/split.json"
expect 1 'fixes its batch' "$SENNIT_DATA/relay/yolov3.relay" --batch 2

# The experts' loads, and the best contiguous ones, by the program of Tarnawski et al.
while read -r name expert best; do
  split=$graphs/experts/${name}_expert.json
  [[ -f $split ]] || split=${split/training/inference}
  expect 0 '"period"' "$graphs/graphs/$name.json" --score "$split" --json
  within period "$(awk "BEGIN { print $expert - 0.005 }")" "$(awk "BEGIN { print $expert + 0.005 }")"
  expect 0 '"period"' "$graphs/graphs/$name.json" --solver dp --json
  within period "$(awk "BEGIN { print $best * 0.96 }")" "$(awk "BEGIN { print $best * 1.025 }")"
  expect 0 '"solver": "rl"' "$graphs/graphs/$name.json" --json --evaluations 5000
  within period "$(awk "BEGIN { print $best * 0.96 }")" "$(awk "BEGIN { print $expert * 0.95 }")"
done <<'END'
bert24_inference 20.08 17.79
bert24_training 49.40 41.75
resnet50_inference 43.92 33.77
resnet50_training 112.11 78.63
gnmt_inference 46.21 32.91
gnmt_training 137.15 107.00
inceptionv3_inference 102.48 53.44
inceptionv3_training 213.65 126.09
END

short=(--evaluations 5000)
expect 0 '"device": "accelerator"' "$graphs/graphs/bert24_training.json" "${short[@]}" --json --save-policy "$work/policy"
expect 0 modelled "$SENNIT_DATA/relay/yolov3.relay" "${short[@]}" --load-policy "$work/policy" --report "$work/report.html"
grep -q '"solver":"anneal"' "$work/report.html"
expect 0 'on epiphany, training' "$nets/lenet_deploy.prototxt" --chip epiphany --solver dp --training
expect 0 'on tianjic, inference' "$nets/lenet_deploy.prototxt" --chip tianjic --solver dp
expect 1 chip.json "$nets/lenet_deploy.prototxt" --load-policy "$work/chip.json"

# A search that is stopped or killed leaves its best, and goes on from it.
for signal in TERM KILL; do
  rm -f "$work/best.json"
  start search "$program" "$nets/googlenet_deploy.prototxt" --evaluations 1000000000 --patience 0 \
    --out "$work/best.json"
  await search grep -qsE '"evaluations": [0-9]{3,},$' "$work/best.json"
  kill -$signal "${pids[search]}"
  if [[ $signal == TERM ]]; then ends search 130 --resume; else ends search 137; fi
  saved=$(sed -nE 's/^ "period": (.*),$/\1/p' "$work/best.json")
  expect 0 '"fits": true' "$nets/googlenet_deploy.prototxt" --evaluations 1 --out "$work/best.json" --resume --json
  within period "$saved" "$saved"
done
expect 1 'no split was found' "$SENNIT_DATA/relay/yolov3.relay" --training --solver equal --out "$work/best.json"
expect 1 'no such node' "$nets/lenet_deploy.prototxt" --out "$work/best.json" --resume
expect 0 '"fits": true' "$nets/googlenet_deploy.prototxt" --score "$work/best.json" --json

model=$SENNIT_DATA/onnx/squeezenet
expect 0 'host, measured' "$model/model.onnx" --chip host --cores 2 --solver dp --out "$work/host.json"
program=$(dirname "$1")/run_model
run=("$model/model.onnx" --input "$model/input_0.npy" --threads 2 --repeat 2)
expect 0 streamed_ms "${run[@]}" --executor pipeline --stages "$work/host.json" --out "$work/piped"
expect 0 median_ms "${run[@]}" --out "$work/plain"
cmp "$work"/{piped,plain}/output_0.npy
expect 1 'no such node' "${run[@]}" --executor pipeline --stages "$work/best.json"
expect 2 '--stages needs' "${run[@]}" --stages "$work/host.json"
