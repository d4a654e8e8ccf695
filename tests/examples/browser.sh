#!/usr/bin/env bash
# Usage: browser.sh PARTITION_SERVER SCREENSHOTS   Debian's Python has Selenium.
set -euo pipefail
# shellcheck source=tests/examples/loopback.sh
source "$(dirname "$0")/loopback.sh"
PARTITION_SERVER=$1 SCREENSHOTS=$2 /usr/bin/python3 -B "$(dirname "$0")/../partition/browser_test.py"
