# shellcheck shell=bash disable=SC2154 # test.sh sources this, and sets the variables
# The stage that builds llama-cpp-python on attnkit, as docs/llama-cpp.md says, and runs
# tests/host/ggml on it. Its folder is kept, since ggml's shaders take most of the time.

llama_package=llama-cpp-python==0.3.38

# Fills sdk/, venv/ and src/ of the current folder.
fetch_llama() {
    install_apt python3-venv ninja-build:ninja clang-tidy:clang-tidy
    # One of ggml's shaders fails in shaderc's optimiser beside a later glslang.
    install_conda "$PWD/sdk" shaderc glslang=16.2 libvulkan-headers libvulkan-loader spirv-headers ||
        fail "ggml's shaders need micromamba, mamba or conda"
    [[ ! -f ready || $(<ready) != "$llama_package" ]] || return 0
    rm -rf src build llama_cpp_python-*.tar.gz
    python3 -m venv venv
    quietly venv/bin/pip install scikit-build-core gguf huggingface_hub pytest safetensors
    quietly venv/bin/pip download --no-deps --no-build-isolation --no-binary llama-cpp-python \
        "$llama_package"
    mkdir src
    tar -x -f llama_cpp_python-*.tar.gz -C src --strip-components=1
    echo "$llama_package" >ready
}

build_llama() {
    local hook=$PWD/prefix/lib/cmake/attnkit/attnkit-ggml.cmake
    # These only save time: they leave out what is not tested, and most of the host's optimisation.
    local quick=("-DCMAKE_PROJECT_llama.cpp_INCLUDE=$PWD/no-common.cmake" -DLLAVA_BUILD=OFF
        -DGGML_NATIVE=OFF -DGGML_OPENMP=OFF -DGGML_CCACHE=OFF
        "-DCMAKE_C_FLAGS_RELEASE=-O1 -DNDEBUG" "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DNDEBUG")
    echo 'set(LLAMA_BUILD_COMMON OFF)' >no-common.cmake
    CMAKE_ARGS="-DGGML_VULKAN=ON '-DCMAKE_PROJECT_INCLUDE=$hook'" VULKAN_SDK=$PWD/sdk \
        SKBUILD_CMAKE_ARGS=$(IFS=';' && echo "${quick[*]}") quietly venv/bin/pip install \
        --no-build-isolation --config-settings "build-dir=$PWD/build" ./src

    local ggml=src/vendor/llama.cpp libraries=("$PWD"/venv/lib/*/site-packages/llama_cpp/lib)
    [[ test-backend-ops -nt ready ]] ||
        quietly c++ -std=c++17 -pthread "-I$ggml/ggml/include" $ggml/tests/test-backend-ops.cpp \
            "-L${libraries[0]}" "-Wl,-rpath,${libraries[0]}" -lggml -lggml-base -o test-backend-ops
}

stage_llama() {
    local folder
    build build attnkit_command
    mkdir -p build-llama
    folder=$(realpath build-llama)
    in_turn build quietly cmake --install build --prefix "$folder/prefix"
    (
        cd "$folder" || exit
        fetch_llama
        build_llama
    )
    # The lint stages have no ggml to compile the adapter against.
    quietly clang-tidy --quiet host/ggml/*.cpp -- -std=c++17 -Wall -Wextra -Iruntime/include \
        -isystem "$folder/src/vendor/llama.cpp/ggml/include" -isystem "$folder/sdk/include"
    ATTNKIT_LLAMA=$folder ATTNKIT_DEPS_PREFIX=$deps_prefix PYTHONPATH=$root/scripts \
        "$folder/venv/bin/python" -m pytest -q -p no:cacheprovider tests/host/ggml
}
