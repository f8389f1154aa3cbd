# shellcheck shell=bash disable=SC2154 # test.sh sources this, and sets the variables
# The stage that runs tests/python, and the environment that it needs.

# Sets `python` to an interpreter with PyTorch, transformers and pytest. $ATTNKIT_PYTHON names one
# of the user's own. PyTorch comes from conda-forge, whose build for the CPU brings no CUDA.
find_test_python() {
    python=${ATTNKIT_PYTHON:-$root/build-python/bin/python}
    [[ -z ${ATTNKIT_PYTHON:-} && ! -f $root/build-python/ready ]] || return 0
    install_conda "$root/build-python" python=3.12 'pytorch=2.*=cpu_generic*' numpy pip ||
        fail "PyTorch needs micromamba, mamba or conda; or set ATTNKIT_PYTHON to a Python that" \
            "has torch, numpy, safetensors, transformers and pytest"
    "$python" -m pip install --quiet --no-compile --root-user-action=ignore \
        safetensors 'transformers==5.*' pytest
    touch "$root/build-python/ready"
}

stage_python() {
    build build attnkit_command
    find_test_python
    ATTNKIT=$root/build/attnkit "$python" -m pytest -q -p no:cacheprovider tests/python
}
