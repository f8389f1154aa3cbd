# An application that builds attnkit as a part of itself, from ATTNKIT_URL or ATTNKIT_DIR, or else
# finds an installed one.
cmake_minimum_required(VERSION 3.21)
project(application LANGUAGES C)

if(ATTNKIT_URL)
    include(FetchContent)
    FetchContent_Declare(attnkit GIT_REPOSITORY "${ATTNKIT_URL}" GIT_TAG main)
    FetchContent_MakeAvailable(attnkit)
elseif(ATTNKIT_DIR)
    add_subdirectory("${ATTNKIT_DIR}" attnkit)
else()
    find_package(attnkit 0.1 REQUIRED COMPONENTS static)
endif()

add_executable(first_call ../../host/examples/first_call.c)
target_link_libraries(first_call PRIVATE attnkit::attnkit)
add_executable(first_call_static ../../host/examples/first_call.c)
target_link_libraries(first_call_static PRIVATE attnkit::static)

foreach(target attnkit_command attnkit_host decode_loop test_stream)
    if(TARGET ${target})
        message(FATAL_ERROR "attnkit defined ${target}, and should give only its library")
    endif()
endforeach()
if(CMAKE_BUILD_TYPE)
    message(FATAL_ERROR "attnkit chose the application's build type")
endif()
