# shellcheck shell=bash disable=SC2154 # test.sh and setup.sh set the variables

# run_mutations [OPTION...]: the quick check must catch each wrong kernel in tests/mutations.
run_mutations() {
    build build attnkit_mutant
    install_apt python3:python3
    local options=()
    if [[ $deps_prefix == OFF ]]; then
        say "without conda-forge's lavapipe, the matrix kernels are not mutated"
        options=(--without lavapipe-matrix)
    fi
    python3 -B tests/mutations/mutate.py "$@" "${options[@]}"
}

stage_mutations() {
    run_mutations --ci
}
