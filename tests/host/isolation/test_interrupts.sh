#!/usr/bin/env bash
# Ctrl-C and SIGTERM leave nothing half written, and nothing running.
set -euo pipefail
# shellcheck source=tests/support/faults.sh
source tests/support/faults.sh

one=(--device opencl --filter softmax/tiny-narrow)
mkdir out

# Every file that a command may write, and what it holds.
snapshot() {
    find out "$TMPDIR" -mindepth 1 | sort
    find out -type f -exec cksum {} + | sort
    find . -name '*.tmp'
}

# eventually COMMAND...: waits as long as a very busy machine could need.
eventually() {
    for _ in {1..2400}; do
        "$@" && return
        sleep 0.05
    done
    echo "never true: $*"
    exit 1
}

is_gone() {
    [[ $(cut -d ' ' -f 3 "/proc/$1/stat" 2>/dev/null) != [RSD] ]]
}

# expect_end STATUS BEFORE WHAT: `status` is STATUS, and the snapshot is still BEFORE.
expect_end() {
    [[ $status == "$1" ]] || { echo "$3: wanted status $1, got $status" && cat printed && exit 1; }
    diff <(echo "$2") <(snapshot) || { echo "$3 left that behind" && exit 1; }
}

# during_hang SIGNAL STATUS ARGUMENTS...: signals the command while the driver hangs in a dispatch.
# With GROUP=- its whole process group gets the signal, as from a terminal.
during_hang() {
    local before command status=0
    before=$(snapshot)
    rm -f notice
    FAULT_AT=launch FAULT=hang FAULT_NOTICE=$work/notice \
        setsid env --default-signal "$ATTNKIT" "${@:3}" >printed 2>&1 &
    command=$!
    eventually test -s notice
    kill "-$1" -- "${GROUP:-}$command"
    wait $command 2>/dev/null || status=$?
    expect_end "$2" "$before" "attnkit ${*:3}"
    [[ $1 == KILL ]] || is_gone "$(cat notice)"
    eventually is_gone "$(cat notice)"
}

run_interrupted() {
    status=0
    env --default-signal LD_PRELOAD="$ATTNKIT_TEST_MODULES/libattnkit_interrupter.so" \
        INTERRUPT_SIGNAL="$1" INTERRUPT_FILE="$2" "$ATTNKIT" "${@:3}" >printed 2>&1 || status=$?
}

# while_writing SIGNAL_NUMBER PATTERN ARGUMENTS...: signals it in the middle of that file.
while_writing() {
    local before
    before=$(snapshot)
    run_interrupted "$@"
    expect_end $((128 + $1)) "$before" "attnkit ${*:3}"
}

for name in report.json report.xml report.html result.safetensors; do
    echo "older $name" >out/$name
done
reports=(--json out/report.json --html out/report.html)

during_hang INT 130 check "${one[@]}" "${reports[@]}" --junit out/report.xml
during_hang KILL 137 check "${one[@]}" "${reports[@]}"
# The first dispatch is in the start-up measurement, with its temporary cache.
during_hang TERM 143 bench --full "${one[@]}" "${reports[@]}"
GROUP=- during_hang INT 130 bench --full "${one[@]}" "${reports[@]}"
during_hang INT 130 bench --full "${one[@]}" "${reports[@]}" --in-process

while_writing 2 '*/report.json.*' check "${one[@]}" --json out/report.json
while_writing 15 '*/report.xml.*' check "${one[@]}" --junit out/report.xml
while_writing 1 '*/report.html.*' check "${one[@]}" --html out/report.html

expect 0 "wrote 1 cases" check --filter softmax/tiny-narrow --export cases
compute=(compute softmax cases/softmax/tiny-narrow/inputs.safetensors --out out/result.safetensors)
while_writing 2 '*/result.*' "${compute[@]}" --device cpu

# The library's files: a cache entry from this process and from a child, and the tuning.
while_writing 2 '*.akc.*.tmp' "${compute[@]}" --device opencl --cache-dir first
INTERRUPT_PARENT=1 while_writing 15 '*.akc.*.tmp' check "${one[@]}" --cache-dir second
cp "$root/devices.json" out/tuning.json
INTERRUPT_PARENT=1 while_writing 2 '*/tuning.json.*.tmp' tune --full "${one[@]}" --repeats 3 \
    --out out/tuning.json

# An exported case is whole, and the list is written only at the end.
INTERRUPT_GOES_ON=1 run_interrupted 2 '*/inputs.*' check --filter 'softmax/tiny-*' --export some
[[ $status == 130 ]]
diff -r cases/softmax some/softmax
[[ ! -e some/cases.json ]]

# What cannot be written is refused before any driver is loaded.
export FAULT_AT=list FAULT=crash
expect 2 "cannot write absent/report.xml" check --junit absent/report.xml
expect 2 "it is a directory" bench --html out
ln -s /proc/version link.json
expect 2 "cannot write link.json" check --json link.json
ATTNKIT_TUNING_FILE=out/report.json/below/tuning.json expect 2 "cannot write" tune
