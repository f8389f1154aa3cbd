#!/usr/bin/env bash
# A failing stage fails the run and stops no other, one at a time or side by side.
set -euo pipefail

run() {
    ATTNKIT_JOBS=$1 bash -euo pipefail -c '
        source scripts/stages.sh
        stage_good() { echo "good ran"; }
        stage_bad() { false; echo "bad went on"; }
        stage_locked() { in_turn lock false; echo "locked went on"; }
        run_stages "$@"' stages "${@:2}" 2>&1
}

for jobs in 1 2; do
    [[ $(run "$jobs" good) == *"good ran"*"exit status 0"* ]]
    status=0
    output=$(run "$jobs" bad locked good) || status=$?
    echo "$output"
    ((status == 1))
    [[ $(grep -c "good ran" <<<"$output") == 1 && $output != *"went on"* ]]
    [[ $output =~ failed\ stages:\ (bad\ locked|locked\ bad)$ ]]
done
