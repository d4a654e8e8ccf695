#!/usr/bin/env bash
# mpirun and Spark listen on every address, and Chromium calls home. So a test that sources this starts again in a network
# that has only loopback, or is skipped.
if [[ -z ${SENNIT_ON_LOOPBACK:-} ]]; then
  unshare=(unshare --net)
  ((EUID == 0)) || unshare+=(--map-root-user)
  if ! "${unshare[@]}" ip link set lo up; then
    echo "No network namespace can be made here."
    exit 77
  fi
  SENNIT_ON_LOOPBACK=1 exec "${unshare[@]}" bash -c 'ip link set lo up && exec "$@"' - "$0" "$@"
fi
