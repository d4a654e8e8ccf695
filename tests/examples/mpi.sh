#!/usr/bin/env bash
# The transports' suite and the distributed examples under Open MPI's mpirun.
# Usage: mpi.sh TRAIN_DISTRIBUTED   Of a build folder that also has the tests.
set -euo pipefail

# shellcheck source=tests/examples/loopback.sh
source "$(dirname "$0")/loopback.sh"
# shellcheck source=tests/examples/processes.sh
source "$(dirname "$0")/processes.sh"
need_data video/50salads
examples=$(dirname "$1")
program=mpirun
mpi=(--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl 'self,vader')

expect 0 'The laws hold' "${mpi[@]}" -n 3 "$examples/../tests/distributed/mpi_transport"

cnn=("$1" --items 96 --batch 4 --filters 8 --local-steps 2 --learning-rate 0.005 --step-ms 2 --epochs 30 --json)
for signal in KILL STOP; do
  rm -rf "$work/cnn"
  # shellcheck disable=SC2016 # each rank notes its own process id
  start job mpirun "${mpi[@]}" -n 3 bash -c 'echo $$ >"$0/rank$OMPI_COMM_WORLD_RANK" && exec "$@"' \
    "$work" "${cnn[@]}" --timeout 3 --out "$work/cnn"
  await job test -f "$work/cnn/checkpoint.safetensors"
  kill -$signal "$(<"$work/rank1")"
  if [[ $signal == KILL ]]; then ends job 137 'rank 1'; else ends job 1 'worker 2 has been silent'; fi
done
expect 0 '"epochs":30' "${mpi[@]}" -n 2 "${cnn[@]}" --out "$work/cnn" --resume
within accuracy 0.9 1

for form in cluster server; do
  expect 0 '"updates":40' "${mpi[@]}" -n 2 "$examples/train_neuron_parallel" --form $form --items 2 \
    --batch 1 --epochs 20 --hidden 31 --learning-rate 0.02 --json --out "$work/video"
  within accuracy 0.9 1
done
