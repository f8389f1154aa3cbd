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
wine "$1/first_call.exe" | grep '15\.50'
