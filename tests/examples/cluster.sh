#!/usr/bin/env bash
# train_distributed on several hosts, which are network namespaces.
# Usage: cluster.sh TRAIN_DISTRIBUTED
# shellcheck disable=SC2086  # ${on[N]} is several words
set -euo pipefail
# shellcheck source=tests/examples/loopback.sh
source "$(dirname "$0")/loopback.sh"
# shellcheck source=tests/examples/processes.sh
source "$(dirname "$0")/processes.sh"
# shellcheck source=tests/examples/hosts.sh
source "$(dirname "$0")/hosts.sh"
# shellcheck disable=SC2119  # it needs only Fashion-MNIST
need_data
export SENNIT_TOKEN=0123456789abcdef0123456789abcdef
add_host 2
add_host 3

# Runs a command for which the only names are those in $work/hosts.
echo 'hosts: files' >"$work/nsswitch.conf"
echo 'multi on' >"$work/host.conf"
: >"$work/hosts"
# shellcheck disable=SC2016
with_names=(unshare --mount bash -c 'for name in hosts host.conf nsswitch.conf; do
  mount --bind "$0/$name" "/etc/$name"; done; exec "$@"' "$work")

for security in '' --trust-network; do
  rm -rf "$work/run"
  run=("$1" --items 256 --batch 4 --local-steps 2 --learning-rate 0.005 --epochs 60 --step-ms 3
    --slowdown 1 --timeout 4 --policy sync --processes 3 --port 7000 --json ${security:+"$security"})
  server=("${run[@]}" --role server --host 0.0.0.0 --out "$work/run" --quorum 2 --checkpoint-seconds 0.2)

  # The first worker calls the server on loopback, and the others must still reach it. The second
  # knows it by a name that is not found at first, and then has an address at which nobody answers.
  : >"$work/hosts"
  start server "${server[@]}"
  start 0 "${run[@]}" --role worker --host 127.0.0.1
  start 1 ${on[2]} "${with_names[@]}" "${run[@]}" --process 1 --host leader
  sleep 1
  printf '10.77.0.3 leader\n10.77.0.1 leader\n' >"$work/hosts"
  await server test -f "$work/run/checkpoint.safetensors"

  # The third joins late. Then its cable is pulled until it is dropped, and plugged in again.
  start 2 ${on[3]} "${run[@]}" --process 2 --host 10.77.0.1
  await server grep -q 'worker 3 has joined' "$work/server.err"
  sleep 0.3
  ip link set link3 down
  await server grep -q 'worker 3 has been silent' "$work/server.err"
  ip link set link3 up

  # The server is killed, and all three come back to the next one.
  kill -KILL "${pids[server]}"
  ends server 137
  start server "${server[@]}" --resume
  ends server 0
  for worker in 0 1 2; do
    ends $worker 0
    grep -q "worker $((worker + 1)), " "$work/server.err"
  done
  within epochs 60 60 "$work/server.out"
  within accuracy 0.9 1 "$work/server.out"
done
