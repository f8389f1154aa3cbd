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

# Runs every stage, even after one has failed, each in a shell of its own.
run_stages() {
    local stage started status failed=()
    cd "$root" || exit
    for stage; do
        echo "== $stage"
        started=$SECONDS
        # Inside a condition, bash would ignore -e for the whole stage.
        set +e
        (
            set -e
            "stage_$stage"
        )
        status=$?
        set -e
        ((status == 0)) || failed+=("$stage")
        echo "== $stage: exit status $status after $((SECONDS - started)) s"
    done
    ((${#failed[@]} == 0)) || fail "failed stages: ${failed[*]}"
}
