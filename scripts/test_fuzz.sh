# shellcheck shell=bash disable=SC2154 # scripts/test.sh sets `results`
# libFuzzer on every reader, under ASan and UBSan.
#
#   ATTNKIT_FUZZ_SECONDS=N     run each for that long from a random seed, and keep its corpus
#   ATTNKIT_FUZZ_TARGETS=A,B   only these; `build-fuzz/tests/attnkit_fuzz --list` names them

fuzzer=build-fuzz/tests/attnkit_fuzz

# Of the short run: about five seconds each.
declare -A fuzz_runs=([safetensors]=2500 [npy]=12000 [npz]=2500 [shard]=20000 [config]=5000 [gguf]=8000
    [compare]=2500 [resume]=2500 [devices]=1500 [tuning]=1500 [tunables]=1000 [cache]=20000)

# fuzz_target NAME
fuzz_target() {
    local folder=$results/fuzz/$1 length=(-seed=1 "-runs=${fuzz_runs[$1]}")
    local corpus=$folder/short
    rm -rf "$folder/seeds" "$corpus"
    if [[ -n ${ATTNKIT_FUZZ_SECONDS:-} ]]; then
        corpus=$folder/corpus
        length=("-max_total_time=$ATTNKIT_FUZZ_SECONDS")
    fi
    mkdir -p "$corpus"
    "$fuzzer" "--target=$1" "--seeds=$folder/seeds"
    # No input has more than 8 KiB, so 64 MiB at once means that a size in one was believed.
    if ! "$fuzzer" "--target=$1" "${length[@]}" -max_len=8192 -malloc_limit_mb=64 -timeout=60 \
        -reload=0 "-artifact_prefix=$folder/" "$corpus" "$folder/seeds" >"$folder/log" 2>&1; then
        grep -v '^#[0-9]*[[:space:]]' "$folder/log" | cut -c 1-300 | tail -n 60
        fail "to repeat it: $fuzzer --target=$1 $(sed -n 's/.*Test unit written to //p' "$folder/log")"
    fi
    printf '%-12s %s\n' "$1" "$(grep -o '^#[0-9]*.DONE *cov: [0-9]*' "$folder/log")"
}

stage_fuzz() {
    install_apt clang:clang libclang-rt-dev
    # Optimising would take longer than the short run does.
    build build-fuzz attnkit_fuzz -DCMAKE_C_COMPILER=clang -DATTNKIT_SANITIZE=ON -DATTNKIT_FUZZ=ON \
        -DCMAKE_BUILD_TYPE=Fuzz -DCMAKE_C_FLAGS_FUZZ="-O0 -gline-tables-only"
    export UBSAN_OPTIONS=print_stacktrace=1
    # Every run writes a file.
    [[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm
    local name names=${ATTNKIT_FUZZ_TARGETS:-$("$fuzzer" --list)} jobs=() job status=0
    for name in ${names//,/ }; do
        [[ -n ${fuzz_runs[$name]:-} ]] || fail "there is no target $name; there are: ${!fuzz_runs[*]}"
        while (($(jobs -pr | wc -l) >= ${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)})); do
            sleep 0.1
        done
        fuzz_target "$name" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job" || status=1
    done
    return "$status"
}
