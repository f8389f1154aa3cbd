# shellcheck shell=bash
# Runs named stages. The stage NAME is the function stage_NAME; its first failing command fails it.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

fail() {
    say "$*"
    exit 1
}

list_stages() {
    compgen -A function stage_ | sed 's/^stage_//'
}

# Ends the script for --list, or for a name that is no stage.
check_stage_names() {
    local stage
    for stage; do
        if [[ $stage == --list ]]; then
            list_stages
            exit 0
        elif ! has "stage_$stage"; then
            say "there is no stage \"$stage\"; the stages are: $(list_stages | xargs)"
            exit 2
        fi
    done
}

# Runs a stage in a shell of its own, and adds its name to the given file if it fails.
run_stage() {
    local started=$SECONDS status
    echo "== $1"
    # Inside a condition, bash would ignore -e for the whole stage.
    set +e
    (
        set -e
        "stage_$1"
    )
    status=$?
    set -e
    ((status == 0)) || echo "$1" >>"$2"
    echo "== $1: exit status $status after $((SECONDS - started)) s"
}

# Runs, in order, the stages that no other lane has taken. Each one's output appears when it ends.
run_lane() {
    local stage
    for stage; do
        mkdir "$lanes_directory/$stage" 2>/dev/null || continue
        run_stage "$stage" "$lanes_directory/failed" >"$lanes_directory/$stage/log" 2>&1
        in_turn output cat "$lanes_directory/$stage/log"
    done
}

# run_lanes COUNT STAGE...: a pipeline, because background jobs would ignore Ctrl-C.
run_lanes() {
    (($1 > 0)) || return 0
    run_lane "${@:2}" </dev/null >&3 | run_lanes $(($1 - 1)) "${@:2}"
}

# Runs every stage, even after one has failed. ATTNKIT_JOBS of them run at a time.
run_stages() {
    local stage failed jobs=${ATTNKIT_JOBS:-1}
    [[ $jobs =~ ^[1-9][0-9]?$ ]] || die "ATTNKIT_JOBS must be from 1 to 99"
    ((jobs == 1)) || has flock || die "ATTNKIT_JOBS needs flock"
    cd "$root" || exit
    failed=$(mktemp -d)/failed
    # shellcheck disable=SC2064 # the variable is local
    trap "rm -rf $(printf %q "${failed%/*}")" EXIT
    if ((jobs == 1)); then
        for stage; do run_stage "$stage" "$failed"; done
    else
        lanes_directory=${failed%/*}
        run_lanes "$jobs" "$@" 3>&1
    fi
    [[ ! -f $failed ]] || fail "failed stages: $(xargs <"$failed")"
}
