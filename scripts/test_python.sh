# shellcheck shell=bash disable=SC2154 # test.sh sources this, and sets the variables
# The stage that installs the Python package in every way, and runs tests/host/python on the wheel.

# Sets `python` to an interpreter with PyTorch, transformers and pytest. $ATTNKIT_PYTHON names one
# of the user's own. PyTorch comes from conda-forge, whose build for the CPU brings no CUDA.
find_test_python() {
    python=${ATTNKIT_PYTHON:-$root/build-python/bin/python}
    [[ -z ${ATTNKIT_PYTHON:-} && ! -f $root/build-python/ready ]] || return 0
    install_conda "$root/build-python" python=3.12 'pytorch=2.*=cpu_generic*' numpy pip ||
        fail "PyTorch needs micromamba, mamba or conda; or set ATTNKIT_PYTHON to a Python that" \
            "has torch, numpy, safetensors, transformers, gguf and pytest"
    "$python" -m pip install --quiet --no-compile --root-user-action=ignore \
        safetensors 'transformers==5.*' gguf pytest
    touch "$root/build-python/ready"
}

# install_package NAME PIP_ARGUMENT...: into a new environment, which has nothing else.
install_package() {
    python3 -m venv --without-pip "$work/$1"
    quietly "$python" -m pip --python "$work/$1/bin/python" install --no-compile "${@:2}"
}

# Leaves the environments wheel, folder and git, and nothing of the sources or the build.
install_in_every_way() {
    local source=$work/source
    make_repository "$source"
    # These only save time: the C code is not optimised, and the first two ways share its build.
    local quick=(-C cmake.build-type=None) shared=(-C "build-dir=$work/build")
    # Like any fresh clone this has no .deps, so the build gets its own glslang.
    [[ $deps_prefix == "$root/.deps" ]] || export ATTNKIT_DEPS_PREFIX=$deps_prefix
    quietly "$python" -m pip wheel --no-deps -w "$work" "${quick[@]}" "${shared[@]}" "$source"
    (cd "$source" && install_package folder "${quick[@]}" "${shared[@]}" .)
    unset ATTNKIT_DEPS_PREFIX
    ATTNKIT_CONDA=0 install_package git --no-cache-dir "${quick[@]}" "git+file://${source// /%20}"
    rm -rf "$source" "$work/build"
    install_package wheel "$work"/attnkit-*.whl
}

expect_working_package() {
    local bin=$work/$1/bin loaded status=0
    # The other tests take `auto`, which is PoCL. Vulkan needs the glslang that the package carries.
    ATTNKIT_DEVICE=vulkan expect_output '^attnkit numpy: \[1\.5, 2\.0\]$' \
        "$bin/python" -I "$root/tests/host/python/first_call.py"
    expect_output "$(build/attnkit --version)" env -C "$work" "$bin/attnkit" --version
    quietly env -C "$work" "$bin/attnkit" check --device vulkan --shape 1,2,64,32 --dtype f32
    "$bin/attnkit" no-such-command 2>/dev/null || status=$?
    ((status == 2)) || fail "the command from $1 ends bad usage with status $status, not 2"

    loaded=$(ldd "$work/$1"/lib/*/site-packages/attnkit/_native/{bin/attnkit,lib/libattnkit.so.0})
    if grep -E 'attnkit.so.* =>|cjson|xxhash|libzip|glslang|not found' <<<"$loaded" |
        grep -vF "=> $work/$1/"; then
        fail "the package from $1 needs a library that it does not carry"
    fi
}

run_pytest() {
    ATTNKIT=$root/build/attnkit "$python" -m pytest -q -p no:cacheprovider "$@"
}

test_package() {
    make_work_directory
    install_in_every_way
    local way
    for way in wheel folder git; do
        VK_ADD_DRIVER_FILES=$users_driver_files expect_working_package "$way"
    done
    quietly "$python" -m pip install --no-deps --target "$work/tested" "$work"/attnkit-*.whl
    [[ $deps_prefix == OFF ]] || compgen -G "$work/tested/attnkit/_native/lib/attnkit/libglslang.so*" >/dev/null ||
        fail "the wheel lacks conda-forge's glslang"
    PYTHONPATH=$work/tested run_pytest tests/host/python
    PYTHONPATH=$work/tested expect_output 'f32-1x131072[^-]*[0-9]x' env -C "$work" \
        "$work/tested/bin/attnkit-peer-benchmark" --quick --repeats 3 --suite softmax -- \
        --repeats 3 --filter 'softmax/f32-1x131072'
    # Unlike the wheel's, this library would by itself load the system's C++ runtime.
    local from_git=("$work"/git/lib/*/site-packages/attnkit/_native/lib/libattnkit.so.0)
    ATTNKIT_LIBRARY=${from_git[0]} PYTHONPATH=$work/tested \
        run_pytest tests/host/python/test_package_{torch,tensors}.py -k 'imported_first or old_compiler'
}

# The python stage takes only a sample of them.
test_every_architecture() {
    find_test_python
    ATTNKIT_ALL_ARCHITECTURES=1 ATTNKIT_LIBRARY=$root/build/libattnkit.so \
        PYTHONPATH=$root/host/python run_pytest -rs tests/host/python/test_package_architectures.py
    ATTNKIT_ALL_ARCHITECTURES=1 run_pytest tests/host/model -k the_model_that_a_class_builds
}

# The python stage gives each planted bug only the case that shows it.
test_every_kernel() {
    find_test_python
    ATTNKIT_ALL_KERNELS=1 run_pytest tests/host/foreign
}

stage_python() {
    install_apt git:git python3:python3 "${compiler_packages[@]}"
    build build attnkit_command
    find_test_python
    # Each half keeps about one core busy, so they run side by side.
    local log=$results/package.log package status=0
    test_package >"$log" 2>&1 &
    package=$!
    run_pytest tests --ignore tests/host/python --ignore tests/host/ggml || status=$?
    wait "$package" || status=$?
    cat "$log"
    return "$status"
}
