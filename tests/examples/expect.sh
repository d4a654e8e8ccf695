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

# need_data FOLDER...: skips the test without these folders of SENNIT_DATA or without Debian's
# Fashion-MNIST, or fails it under SENNIT_REQUIRE_DATA=1.
need_data() {
  export SENNIT_DATA=${SENNIT_DATA:-$(dirname "$0")/../../data}
  local folder
  for folder in "${@/#/"$SENNIT_DATA"/}" /usr/share/datasets/fashion-mnist; do
    [[ -d $folder ]] && continue
    echo "There is no $folder."
    [[ -n ${SENNIT_REQUIRE_DATA:-} ]] && exit 1
    exit 77
  done
}

# within KEY LEAST MOST [FILE]: the number of that name in the last JSON output.
within() {
  sed -nE "/\"$1\":/{s/.*\"$1\": ?([0-9.e-]+).*/\\1/p;q}" "${4:-$work/out}" |
    awk -v least="$2" -v most="$3" '{ fits = $1 >= least && $1 <= most } END { exit !fits }' && return
  echo "Wanted $1 from $2 to $3, but got:" && cat "${4:-$work/out}"
  exit 1
}
