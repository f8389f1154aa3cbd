# Finds the libraries, as attnkit_cjson, attnkit_xxhash, attnkit_opencl_headers and attnkit_glslang
# (which also brings the Vulkan headers).

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

# Defines the target `name` from a header and, optionally, a library.
function(attnkit_import name)
    cmake_parse_arguments(arg "OPTIONAL" "HEADER;LIBRARY;PACKAGE" "" ${ARGN})
    string(TOUPPER "${name}" variable)
    find_path(${variable}_INCLUDE_DIR "${arg_HEADER}" HINTS "$ENV{VULKAN_SDK}/include")
    if(arg_LIBRARY)
        find_library(${variable}_LIBRARY "${arg_LIBRARY}")
    endif()
    if(${variable}_INCLUDE_DIR AND (NOT arg_LIBRARY OR ${variable}_LIBRARY))
        add_library(${name} INTERFACE IMPORTED)
        target_include_directories(${name} INTERFACE "${${variable}_INCLUDE_DIR}")
        target_link_libraries(${name} INTERFACE ${${variable}_LIBRARY})
    elseif(NOT arg_OPTIONAL)
        message(FATAL_ERROR "${arg_HEADER} or its library is missing. On Debian and Ubuntu, "
                            "install ${arg_PACKAGE}, or let `./run build` do it.")
    endif()
endfunction()

attnkit_import(attnkit_cjson HEADER cjson/cJSON.h LIBRARY cjson PACKAGE libcjson-dev)
attnkit_import(attnkit_xxhash HEADER xxhash.h LIBRARY xxhash PACKAGE libxxhash-dev)
attnkit_import(attnkit_opencl_headers HEADER CL/cl.h PACKAGE opencl-c-headers)
if(NOT WIN32)
    set(ATTNKIT_MATH_LIBRARY m)
endif()

set(deps_prefix "${ATTNKIT_DEPS_PREFIX}")
if(deps_prefix STREQUAL "" AND NOT CMAKE_CROSSCOMPILING)
    include(cmake/SystemIsRecent.cmake)
    if(ATTNKIT_SYSTEM_IS_RECENT)
        # The system's serves.
    elseif(EXISTS "${PROJECT_SOURCE_DIR}/.deps/include/glslang/build_info.h")
        set(deps_prefix "${PROJECT_SOURCE_DIR}/.deps")
    elseif(SKBUILD AND PROJECT_IS_TOP_LEVEL AND UNIX AND NOT "$ENV{ATTNKIT_CONDA}" STREQUAL "0")
        # pip builds in a clone that ./run has never seen.
        execute_process(COMMAND bash -c [[source "$1" && install_conda_compiler "$2"]] -
                                "${PROJECT_SOURCE_DIR}/scripts/setup.sh" "${PROJECT_BINARY_DIR}/conda"
                        RESULT_VARIABLE status)
        if(status EQUAL 0)
            set(deps_prefix "${PROJECT_BINARY_DIR}/conda")
        endif()
    endif()
endif()

add_library(attnkit_glslang INTERFACE IMPORTED)
if(deps_prefix)
    include(cmake/CondaGlslang.cmake)
    attnkit_use_conda_glslang("${deps_prefix}")
else()
    # The system's glslang may be static, and then needs C++'s libraries. An application in C that
    # builds attnkit::static as a part of itself has no C++ linker to bring them.
    enable_language(CXX)
    find_package(glslang CONFIG QUIET HINTS "$ENV{VULKAN_SDK}")
    if(NOT glslang_FOUND)
        message(FATAL_ERROR "glslang is missing. On Debian and Ubuntu, install glslang-dev, "
                            "glslang-tools and spirv-tools, or let `./run build` do it.")
    endif()
    attnkit_import(attnkit_vulkan_headers HEADER vulkan/vulkan_core.h PACKAGE libvulkan-dev)
    target_link_libraries(attnkit_glslang INTERFACE attnkit_vulkan_headers glslang::SPIRV
                          glslang::glslang glslang::glslang-default-resource-limits
                          ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
    message(STATUS "glslang ${glslang_VERSION}: ${glslang_DIR}")
endif()
