#!/usr/bin/env bash
# Sourced after loopback.sh and processes.sh. It makes hosts: network namespaces that are joined by
# veth pairs to a bridge in this one, which is 10.77.0.1. They reach nothing else.
# shellcheck disable=SC2154  # processes.sh sets pids
if ! ip link add name bridge0 type bridge; then
  echo "No bridge can be made here."
  exit 77
fi
ip address add 10.77.0.1/24 dev bridge0
ip link set bridge0 up

is_apart() { [[ $(readlink "/proc/${pids[$1]}/ns/net") != $(readlink /proc/self/ns/net) ]]; }

# add_host N: makes 10.77.0.N, behind a link of 400 Mbit/s and 1 ms where the kernel offers those.
# Afterwards ${on[N]} is the start of a command that runs there.
add_host() {
  start "host$1" unshare --net sleep infinity
  await "host$1" is_apart "host$1"
  on[$1]="nsenter --net=/proc/${pids[host$1]}/ns/net"
  ip link add name "link$1" type veth peer name eth0 netns "${pids[host$1]}"
  ip link set "link$1" master bridge0 up
  ${on[$1]} sh -c "ip link set lo up && ip address add 10.77.0.$1/24 dev eth0 && ip link set eth0 up"
  tc qdisc add dev "link$1" root netem delay 1ms rate 400mbit 2>/dev/null ||
    tc qdisc add dev "link$1" root tbf rate 400mbit burst 128k latency 100ms 2>/dev/null || true
  echo "Host $1: $(tc qdisc show dev "link$1")"
}
