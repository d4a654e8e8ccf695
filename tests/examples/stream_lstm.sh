#!/usr/bin/env bash
# stream_lstm's results, messages and exit codes.
# Usage: stream_lstm.sh STREAM_LSTM
set -euo pipefail
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"
cd "$(dirname "$0")/../rnn/samples"

# The values of a .npy file of floats with a header of 128 bytes, one to a line.
values() { od -An -v -w4 -tf4 -j128 "$1"; }
# close_to FILE FILE BOUND
close_to() {
  paste <(values "$1") <(values "$2") |
    awk -v bound="$3" 'NF != 2 || !(($1 - $2) ^ 2 <= bound ^ 2) { bad = 1 } END { exit bad || NR == 0 }'
}

expect 0 --block --help
expect 0 'block_duration_us: 2000' amplifier.safetensors stereo.wav --block 16 --out "$work/blocks.npy"
close_to "$work/blocks.npy" amplified.npy 1e-6
expect 0 '"blocks":100,' amplifier.safetensors stereo.npy --block 1 --threads 2 --json --out "$work/steps.npy"
cmp "$work/blocks.npy" "$work/steps.npy"
for precision in bf16 f16 int8 int4; do
  expect 0 worst_block_us amplifier.safetensors stereo.wav --precision $precision --out "$work/narrow.npy"
  close_to "$work/narrow.npy" amplified.npy 0.05
  if close_to "$work/narrow.npy" amplified.npy 1e-6; then exit 1; fi
done
expect 0 '"cell":"Gru"' gru_without_bias.safetensors stereo.wav --prefix rnn. --json

expect 1 '["gradient.","rnn."]' gru.safetensors stereo.wav
expect 1 'bidirectional' gru.safetensors stereo.wav --prefix rnn.
expect 1 'is missing' gru.safetensors stereo.wav --prefix other.
expect 1 'inputs = 3' projected_lstm.safetensors stereo.npy --prefix rnn.
expect 1 'a .npy file' stereo.npy stereo.wav
expect 1 'none.wav' amplifier.safetensors none.wav
head -c 200 stereo.wav >"$work/cut.wav"
expect 1 'cut off' amplifier.safetensors "$work/cut.wav"
expect 2 'required'
expect 2 'block' amplifier.safetensors stereo.wav --block 0
