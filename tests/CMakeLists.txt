# Each test_*.c in any folder here is a cmocka program and each test_*.sh a script, and is known by
# its file's name. Both run in the project's root, with $ATTNKIT naming the command and
# $ATTNKIT_LIBRARY the shared library. runtime/ and host/ mirror the code that they test.

attnkit_import(attnkit_cmocka HEADER cmocka.h LIBRARY cmocka OPTIONAL)
if(NOT TARGET attnkit_cmocka)
    message(STATUS "cmocka is missing, so the tests are not built; `./run test` installs it")
    return()
endif()

# Tests never touch the user's caches, ours or a driver's, or tuning file.
set(environment "ATTNKIT_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache"
                "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/driver-cache"
                "ATTNKIT_TUNING_FILE=${PROJECT_BINARY_DIR}/no-tuning.json"
                "ATTNKIT=${PROJECT_BINARY_DIR}/attnkit${CMAKE_EXECUTABLE_SUFFIX}"
                "ATTNKIT_LIBRARY=$<TARGET_FILE:attnkit>"
                "ATTNKIT_TEST_MODULES=${CMAKE_CURRENT_BINARY_DIR}")

file(GLOB_RECURSE programs RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS test_*.c)
list(FILTER programs EXCLUDE REGEX "^client/") # which links as an application does
if(WIN32)
    # The others, and the scripts, need a POSIX system.
    set(portable buffer cache choice comparison decoding elements files ledger npy opencl_facts
                 profiles program_store reference reports safetensors slice source stream
                 struct_size vulkan_facts)
    list(JOIN portable "|" portable)
    list(FILTER programs INCLUDE REGEX "/test_(${portable})\\.c$")
else()
    file(GLOB_RECURSE scripts CONFIGURE_DEPENDS test_*.sh)
    list(APPEND environment "ATTNKIT_MOCK_ICD=$<TARGET_FILE:attnkit_mock_icd>")
endif()

add_subdirectory(drivers)

function(attnkit_add_test name)
    add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 600)
endfunction()

function(attnkit_add_sanitizer_hooks target)
    if(ATTNKIT_SANITIZE AND TARGET ${target})
        target_sources(${target} PRIVATE "${PROJECT_SOURCE_DIR}/tests/sanitizer_hooks.c")
    endif()
endfunction()
attnkit_add_sanitizer_hooks(attnkit_command)

include_directories(.)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
set(libraries attnkit_host attnkit_internal attnkit_cmocka)
attnkit_glob_sources(support_sources support)
if(support_sources)
    add_library(attnkit_test_support STATIC ${support_sources})
    target_link_libraries(attnkit_test_support PUBLIC ${libraries})
    set(libraries attnkit_test_support)
endif()

foreach(program IN LISTS programs)
    cmake_path(GET program STEM name)
    add_executable(${name} "${program}")
    target_link_libraries(${name} PRIVATE ${libraries})
    attnkit_add_sanitizer_hooks(${name})
    attnkit_add_test(${name} ${name})
endforeach()

foreach(script IN LISTS scripts)
    cmake_path(GET script FILENAME name)
    attnkit_add_test(${name} bash "${script}")
endforeach()

add_subdirectory(client)
if(NOT WIN32)
    add_subdirectory(fuzz)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    add_subdirectory(chips)
    add_subdirectory(faults)
    add_subdirectory(mutations)
endif()
add_subdirectory(properties)
add_subdirectory(planner)
add_subdirectory(limits)
