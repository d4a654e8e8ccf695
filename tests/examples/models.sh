#!/usr/bin/env bash
# Usage: models.sh RUN_MODEL CLASSIFY
set -euo pipefail
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"

net=$work/net.prototxt
echo "input: 'x' input_shape { dim: 1 dim: 4 }
layer { name: 'fc' type: 'InnerProduct' bottom: 'x' top: 'y' inner_product_param { num_output: 3 } }" >"$net"
expect 0 --profile --help
expect 2 MODEL
expect 2 sequential "$net" --executor other
expect 1 'cannot read' "$work/none.onnx"
expect 1 'no weights' "$net"
expect 0 '"flops":27' "$net" --repeat 0 --json --dot "$work/net.dot"
grep -q 'fc\\nGemm \[1, 3\]' "$work/net.dot"
expect 0 '"median_ms"' "$net" --random-weights 1 --json --out "$work/results"
# A Caffe input may differ from its declared size, so the output will do as one.
expect 0 product "$net" --random-weights 1 --profile --input "$work/results/output_0.npy"
# The outputs of an earlier run with more of them do not stay beside the new ones.
touch "$work"/results/{output_1,output_12,output_mean,input_1}.npy
expect 0 median_ms "$net" --random-weights 1 --out "$work/results"
[[ $(cd "$work/results" && echo *) == 'input_1.npy output_0.npy output_mean.npy' ]]

for executor in sequential greedy branch; do
  expect 0 median_ms "$net" --random-weights 1 --threads 2 --executor $executor --trace "$work/trace.json"
done
grep -q '"name": "fc", "cat": "product", "ph": "X"' "$work/trace.json"
expect 0 streamed_ms "$net" --random-weights 1 --threads 2 --executor pipeline
expect 2 'needs --device cpu' "$net" --executor pipeline --device cuda
expect 2 'need a run' "$net" --repeat 0 --profile

program=$2
expect 2 IMAGE "$net"
expect 1 'one NCHW image' "$net" "$net"
data=${SENNIT_DATA:-$(dirname "$0")/../../data}
[[ -d $data/images && -d $data/onnx/squeezenet || ${SENNIT_REQUIRE_DATA:-} == 1 ]] || exit 0
model=$data/onnx/squeezenet/model.onnx
expect 1 'JPEG or PNG' "$model" "$net"
expect 0 '[{"class":285,"name":"Egyptian cat"' "$model" "$data/images/chelsea.png" --json \
  --labels "$data/images/imagenet_classes.txt"
(printf '\xEF\xBB\xBF' && cat "$data/images/imagenet_classes.txt" && echo) | tr '\n' '\r' >"$work/names"
expect 0 '"name":"espresso"' "$model" "$data/images/coffee.png" --json --labels "$work/names"
iconv -t UTF-16 "$data/images/imagenet_classes.txt" >"$work/names"
expect 1 UTF-8 "$model" "$data/images/coffee.png" --labels "$work/names"
expect 1 'cannot read' "$model" "$data/images/coffee.png" --labels "$work"
expect 0 '[{"class":967' "$model" "$data/images/coffee.png" --json
expect 0 '%' "$model" "$data/images/rocket.jpg"
for photo in "$data"/images/*.{png,jpg}; do
  top=$("$program" "$model" "$photo" --json | grep -o '\[{"class":[0-9]*,')
  expect 0 "$top" "$model" "$photo" --json --precision bf16
done
