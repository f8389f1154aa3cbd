"""The CMake file, on the real build and on projects that it must refuse."""

import subprocess
from pathlib import Path

import llama_cpp
import pytest
from application import FOLDER

INCLUDE = FOLDER / "prefix/lib/cmake/attnkit/attnkit-ggml.cmake"
REAL = FOLDER / "src/vendor/llama.cpp/ggml/src/ggml-vulkan/ggml-vulkan.cpp"
TARGET = "add_library(ggml-vulkan ggml-vulkan.cpp)"
PROGRAM = "\nadd_executable(app ggml-vulkan.cpp)\ntarget_link_libraries(app ggml-vulkan)"


def configure(folder, body, source, include=INCLUDE):
    head = "cmake_minimum_required(VERSION 3.14)\nproject(app CXX)\n"
    (folder / "CMakeLists.txt").write_text(head + body)
    (folder / "ggml-vulkan.cpp").write_text(source)
    command = ["cmake", "-S", folder, "-B", folder / "build", f"-DCMAKE_PROJECT_INCLUDE={include}"]
    done = subprocess.run([*command, "-GUnix Makefiles"], capture_output=True, text=True)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def test_the_libraries_are_found_with_no_environment():
    library = Path(llama_cpp.__file__).parent / "lib/libggml-vulkan.so"
    loaded = subprocess.check_output(["/usr/bin/ldd", library], env={}, text=True)
    assert "not found" not in loaded
    for name in ("libattnkit", "libglslang"):
        assert f"{FOLDER}/prefix/lib/" in next(row for row in loaded.splitlines() if name in row)


def test_a_static_ggml_takes_the_static_library_and_its_source_is_unchanged(tmp_path):
    status, log = configure(tmp_path, TARGET + PROGRAM, REAL.read_text())
    assert status == 0 and "as attnkit::static" in log
    assert (tmp_path / "ggml-vulkan.cpp").read_text() == REAL.read_text()
    link = (tmp_path / "build/CMakeFiles/app.dir/link.txt").read_text()
    assert "libattnkit.a" in link and "libglslang" in link
    assert "attnkit_record(" in (tmp_path / "build/attnkit-ggml/ggml-vulkan.cpp").read_text()


@pytest.mark.parametrize("copies", [0, 2])
def test_a_hook_without_one_place_names_the_versions_that_work(tmp_path, copies):
    anchor = "device.destroyDescriptorSetLayout(dsl);"
    status, log = configure(tmp_path, TARGET, REAL.read_text().replace(anchor, anchor * copies))
    assert status != 0 and anchor in log and f"llama-cpp-python {llama_cpp.__version__}" in log


def test_a_build_without_vulkan_is_refused(tmp_path):
    status, log = configure(tmp_path, "", "")
    assert status != 0 and "-DGGML_VULKAN=ON" in log


def test_the_file_in_the_checkout_says_to_install(tmp_path):
    status, log = configure(tmp_path, TARGET, "", Path("cmake/attnkit-ggml.cmake").resolve())
    assert status != 0 and "cmake --install" in log
