#!/usr/bin/env bash
# conv_layer's files, messages and exit codes.
# Usage: conv_layer.sh CONV_LAYER
set -euo pipefail
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"
cd "$(dirname "$0")/../io/samples"
layer=(--input nchw_input.npy --weights oihw_weights.npy --nchw --stride '2,1' --padding '0,1,2,0')

expect 0 --weights --help
expect 0 'matches: true' "${layer[@]}" --expected nchw_output.npy --out "$work/y.npy"
expect 0 '"error":0.0' "${layer[@]}" --expected "$work/y.npy" --json
expect 1 'differs' "${layer[@]}" --expected nchw_output.npy --activation relu
expect 1 'but the layer gives' "${layer[@]}" --expected nchw_input.npy
expect 1 'groups is 3' "${layer[@]}" --groups 3
expect 1 'none.npy' --input none.npy --weights oihw_weights.npy
expect 1 'must have 4' --input plain.npy --weights oihw_weights.npy
head -c 200 nchw_input.npy >"$work/cut.npy"
expect 1 'cut off' --input "$work/cut.npy" --weights oihw_weights.npy
SENNIT_ISA=sse9 expect 1 'sse9' "${layer[@]}"
expect 2 'required'
expect 2 'fft' "${layer[@]}" --algorithm fft
