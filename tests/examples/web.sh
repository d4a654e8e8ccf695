#!/usr/bin/env bash
# Usage: web.sh SITE SCREENSHOTS   SITE is what examples/web/build made. Debian's Python has Selenium.
set -euo pipefail
# shellcheck source=tests/examples/loopback.sh
source "$(dirname "$0")/loopback.sh"
SITE=$1 SCREENSHOTS=$2 /usr/bin/python3 -B "$(dirname "$0")/web_test.py" -v
