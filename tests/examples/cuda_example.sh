#!/usr/bin/env bash
# An example that nvcc built passes its own checks on a GPU, and without one says so.
# Where there is no GPU, the test is skipped.
set -euo pipefail
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"

expect 0 Usage --help
expect 2 Usage --nonsense
CUDA_VISIBLE_DEVICES='' expect 1 'no GPU was found'
"$program" 2>"$work/err" && exit 0
cat "$work/err"
grep -qF 'no GPU was found' "$work/err" && exit 77
exit 1
