#!/usr/bin/env bash
# conv_layer's files, messages and exit codes.
# Usage: conv_layer.sh CONV_LAYER
set -euo pipefail
program=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$(dirname "$0")/../io/samples"
layer=(--input nchw_input.npy --weights oihw_weights.npy --nchw --stride '2,1' --padding '0,1,2,0')

# expect STATUS TEXT ARGUMENT...: the program exits so, and says so on the right stream.
expect() {
  local status=0 stream=$work/err
  "$program" "${@:3}" >"$work/out" 2>"$work/err" || status=$?
  (($1 == 0)) && stream=$work/out
  if ((status != $1)) || ! grep -qF -- "$2" "$stream"; then
    echo "conv_layer ${*:3}: wanted status $1 and '$2', but got $status and:"
    cat "$work/out" "$work/err"
    exit 1
  fi
}

expect 0 --weights --help
expect 0 'matches: true' "${layer[@]}" --expected nchw_output.npy --output "$work/y.npy"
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
