#!/usr/bin/env bash
# Sourced by the tests of programs, whose first argument is the program.
program=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# expect STATUS TEXT ARGUMENT...: the program exits so, and says so on the right stream.
expect() {
  local status=0 stream=$work/err
  "$program" "${@:3}" >"$work/out" 2>"$work/err" || status=$?
  (($1 == 0)) && stream=$work/out
  if ((status != $1)) || ! grep -qF -- "$2" "$stream"; then
    echo "$program ${*:3}: wanted status $1 and '$2', but got $status and:"
    cat "$work/out" "$work/err"
    exit 1
  fi
}
