#!/usr/bin/env bash
# under_wine.sh BUILD_DIRECTORY NEW_WINE_PREFIX REPORT: runs a MinGW build's tests and programs.
set -euo pipefail
export WINEPREFIX=$2 WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml=' LC_ALL=C.UTF-8
export WINEPATH=$1/prefix/bin # for cmocka.dll

mkdir "$WINEPREFIX"
# One server for all the programs. These commands reach only this prefix's.
wineserver --persistent
trap 'wineserver --kill; wineserver --wait' EXIT
wine wineboot --init >/dev/null 2>&1

ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$(getconf _NPROCESSORS_ONLN)"
cache=$WINEPREFIX/çache
wine "$1/attnkit.exe" check --shape 1,2,64,32 --cache-dir "$cache" --json "$3"
ls "$cache"/*.akc >/dev/null

# A crash, and then a hang, in the child process.
for fault in "crash exception 0xC0000005" "hang made no progress"; do
    status=0
    rm -f "$WINEPREFIX/fault.json"
    FAULTY_CLBLAST=${fault%% *} ATTNKIT_CLBLAST="Z:$1/tests/libattnkit_faulty_clblast.dll" \
        wine "$1/attnkit.exe" bench --device opencl --shape 1,2,64,32 --cache-dir "$cache" \
        --skip startup,ceilings --timeout "$([[ $fault == hang* ]] && echo 15 || echo 600)" \
        --json "$WINEPREFIX/fault.json" || status=$?
    [[ $status == 4 ]]
    jq -e --arg words "${fault#* }" '.cases[0].reason | contains($words) and contains("baseline")' \
        "$WINEPREFIX/fault.json"
done
wine "$1/first_call.exe" | grep '15\.50'
