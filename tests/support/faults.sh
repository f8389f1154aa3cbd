# shellcheck shell=bash
# For scripts that test the command on tests/drivers/faulty_icd.c, which becomes the one OpenCL driver.
export root=$PWD
# shellcheck source=tests/support/command.sh
source tests/support/command.sh

faulty_icd=$ATTNKIT_TEST_MODULES/libattnkit_faulty_icd.so
export OCL_ICD_VENDORS=$faulty_icd ATTNKIT_CACHE_DIR=$work/cache TMPDIR=$work/temporary
export ATTNKIT_TUNING_FILE=$work/saved/tuning.json
export ASAN_OPTIONS=handle_segv=0:verify_asan_link_order=0
mkdir "$TMPDIR"
ulimit -c 0

# holds CONDITION: jq finds it true of report.json.
holds() {
    jq -e "$1" report.json >/dev/null || {
        echo "not true: $1"
        cat printed report.json
        exit 1
    }
}

# aside NAME COMMAND...: runs it in the background in a folder of its own, for `gather` to await.
jobs_aside=()
aside() {
    mkdir "$1"
    (cd "$1" && "${@:2}") &
    jobs_aside+=($!)
}

gather() {
    local job status=0
    for job in "${jobs_aside[@]}"; do
        wait "$job" || status=1
    done
    return $status
}
