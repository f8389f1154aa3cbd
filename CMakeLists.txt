cmake_minimum_required(VERSION 3.21)

include(cmake/Version.cmake)
project(attnkit VERSION ${ATTNKIT_VERSION} LANGUAGES C)

option(ATTNKIT_BUILD_COMMAND "Build the attnkit command" ${PROJECT_IS_TOP_LEVEL})
option(ATTNKIT_BUILD_TESTS "Build the tests, when cmocka is installed" ${PROJECT_IS_TOP_LEVEL})
option(ATTNKIT_WERROR "Treat warnings as errors" OFF)
option(ATTNKIT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(ATTNKIT_DEPS_PREFIX "" CACHE STRING
    "A conda prefix with glslang and Vulkan headers. Empty: .deps/ if needed. OFF: never.")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(runtime)
if(ATTNKIT_BUILD_COMMAND OR ATTNKIT_BUILD_TESTS)
    add_subdirectory(host)
endif()
if(ATTNKIT_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
