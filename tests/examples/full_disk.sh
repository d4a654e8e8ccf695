#!/usr/bin/env bash
# Each program exits with 1 and a message if its standard output cannot be written.
# Usage: full_disk.sh EXAMPLES   The folder of the programs. Those that were not built are left out.
set -euo pipefail
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"
examples=$(realpath "$1")
tests=$(realpath "$(dirname "$0")/..")
cd "$work"

# refuses NAME ARGUMENT...
refuses() {
  [[ -x $examples/$1 ]] || return 0
  local status=0
  "$examples/$1" "${@:2}" >/dev/full 2>err || status=$?
  ((status == 1)) && grep -qx "$1: cannot write to standard output." err && return
  echo "$*: wanted status 1 and a message, but got $status and:" && cat err
  exit 1
}

test -x "$examples/quickstart"
for source in "$tests"/../examples/*.{cpp,cu}; do
  refuses "$(basename "${source%.*}")" --help
done

echo "input: 'x' input_shape { dim: 1 dim: 4 }
layer { name: 'fc' type: 'InnerProduct' bottom: 'x' top: 'y' inner_product_param { num_output: 3 } }" >net.prototxt
printf 'duration\n1\n' >jobs.csv
python3 -B "$tests/examples/tiny_data.py" .
refuses quickstart
refuses partition_server
for format in --json ''; do
  refuses conv_layer --nchw --input "$tests/io/samples/nchw_input.npy" \
    --weights "$tests/io/samples/oihw_weights.npy" $format
  refuses stream_lstm "$tests"/rnn/samples/{amplifier.safetensors,stereo.wav} $format
  refuses run_model net.prototxt --random-weights 1 $format
  refuses partition net.prototxt --solver dp $format
  refuses schedule_jobs jobs.csv $format
  refuses train_cnn --data . --items 4 --classes 4 --filters 2 --epochs 1 $format
done
