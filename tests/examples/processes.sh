#!/usr/bin/env bash
# Sourced by the tests that run several processes at once, in place of expect.sh.
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"
trap 'jobs -p | xargs -r kill -KILL 2>/dev/null; rm -rf "$work"' EXIT
declare -A pids

# start NAME COMMAND...: in the background, with its streams in $work/NAME.out and .err.
start() {
  : >"$work/$1.err"
  "${@:2}" >"$work/$1.out" 2>"$work/$1.err" &
  pids[$1]=$!
}

give_up() {
  echo "$1" && tail -n 20 "$work"/*.err "$work"/*.out
  exit 1
}

# await NAME COMMAND...: until the command succeeds, while that process lives.
await() {
  until "${@:2}"; do
    kill -0 "${pids[$1]}" 2>/dev/null || "${@:2}" || give_up "$1 ended before: ${*:2}"
    sleep 0.02
  done
}

# ends NAME STATUS [TEXT]: with that on standard error.
ends() {
  local status=0
  wait "${pids[$1]}" 2>/dev/null || status=$?
  [[ $status =~ ^($2)$ && $(<"$work/$1.err") == *"${3:-}"* ]] ||
    give_up "$1: wanted status $2 and '${3:-}', but got $status."
}
