#!/usr/bin/env bash
# contribute, on a software device. No assertion depends on how fast that is.
set -euo pipefail
# shellcheck source=tests/support/command.sh
source tests/support/command.sh
mkdir "Jo Smith"
export TMPDIR="$work/Jo Smith"

expect 2 "--budget takes" contribute --budget 0
expect 2 "cannot write absent/all.json" contribute --out absent/all.json
expect 3 "no device to report on" contribute --device "no such GPU"
[[ ! -e attnkit-contribution.json ]]

# Every step is cut short, and the file is still written.
expect 3 "its time ran out" contribute --device opencl --budget 0.001
jq -e '.verdict == "skip" and (.steps | length > 3 and all(.status == "skip"))' attnkit-contribution.json
expect 2 "attnkit-contribution.json exists" contribute --device opencl

# No whole `check` fits in this time, so a running step is stopped.
"$ATTNKIT" contribute --device opencl --budget 6 --cache-dir "$TMPDIR/cache" --out all.json >printed 2>&1 ||
    [[ $? == 3 ]]
grep -qF "== Step 4 of" printed
jq -e '.steps[] | select(.command == "check") | .reason == "its time ran out"' all.json
jq -e '.command == "contribute" and .budget_seconds == 6' all.json
if grep -E "Smith|$work" all.json; then exit 1; fi
[[ $(ls "$TMPDIR") =~ ^(cache)?$ ]]
jq .devices_json all.json >entry.json
expect 0 "opencl:0" devices --device opencl --devices entry.json
