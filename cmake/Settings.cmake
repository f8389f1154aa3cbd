# Compiler settings for every target of this project.

if(PROJECT_IS_TOP_LEVEL)
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The build type" FORCE)
    endif()
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
    set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_definitions(_FILE_OFFSET_BITS=64)

if(MSVC)
    add_compile_options(/W3 /utf-8 /experimental:c11atomics $<$<BOOL:${ATTNKIT_WERROR}>:/WX>)
    add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
else()
    # Without contraction the reference and the seeded inputs have the same bits on every CPU.
    add_compile_options(-Wall -Wextra -ffp-contract=off $<$<BOOL:${ATTNKIT_WERROR}>:-Werror>)
    # Messages are cut to fit their buffers on purpose.
    add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>)
endif()

if(ATTNKIT_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    add_compile_options(${sanitizers} -fno-omit-frame-pointer)
    add_link_options(${sanitizers})
endif()

if(ATTNKIT_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
    add_link_options(-fsanitize=fuzzer-no-link)
endif()

# Sets `result` to the C files under the given directories. A file named *_posix.c or *_win32.c is
# taken only on that platform.
function(attnkit_glob_sources result)
    list(TRANSFORM ARGN APPEND "/*.c")
    file(GLOB_RECURSE sources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS ${ARGN})
    if(WIN32)
        list(FILTER sources EXCLUDE REGEX "_posix\\.c$")
    else()
        list(FILTER sources EXCLUDE REGEX "_win32\\.c$")
    endif()
    set(${result} ${sources} PARENT_SCOPE)
endfunction()
