#!/usr/bin/env bash
# conv_layer gives the expected output of five trained layers, by every algorithm and target.
# Usage: trained_layers.sh CONV_LAYER
set -euo pipefail
layers=${SENNIT_DATA:-$(dirname "$0")/../../data}/layers
if [[ ! -d $layers ]]; then
  echo "There is no $layers; set SENNIT_DATA."
  [[ ${SENNIT_REQUIRE_DATA:-} == 1 ]] && exit 1
  exit 77
fi

while read -r name options; do
  for isa in avx512 avx2 portable; do
    for algorithm in automatic mec winograd depthwise; do
      # shellcheck disable=SC2086 # the options are several words
      SENNIT_ISA=$isa "$1" --input "$layers/$name/input.npy" --weights "$layers/$name/weights.npy" \
        --bias "$layers/$name/bias.npy" --expected "$layers/$name/output.npy" $options \
        --algorithm $algorithm --threads 2 --repeat 1 --json | grep '"matches":true'
    done
  done
done <<'LAYERS'
squeezenet_conv1 --stride 2
squeezenet_squeeze1x1
squeezenet_expand3x3 --padding 1
ultraface_depthwise --stride 2 --padding 1 --groups 32
ultraface_dilated --padding 3 --dilation 3
LAYERS
