# An application that builds attnkit as a part of itself, from ATTNKIT_URL or else from ATTNKIT_DIR.
cmake_minimum_required(VERSION 3.21)
project(application LANGUAGES C)

if(ATTNKIT_URL)
    include(FetchContent)
    FetchContent_Declare(attnkit GIT_REPOSITORY "${ATTNKIT_URL}" GIT_TAG main)
    FetchContent_MakeAvailable(attnkit)
else()
    add_subdirectory("${ATTNKIT_DIR}" attnkit)
endif()

add_executable(first_call ../../host/examples/first_call.c)
target_link_libraries(first_call PRIVATE attnkit::attnkit)

foreach(target attnkit_command attnkit_host decode_loop test_stream)
    if(TARGET ${target})
        message(FATAL_ERROR "attnkit defined ${target}, and should give only its library")
    endif()
endforeach()
if(CMAKE_BUILD_TYPE)
    message(FATAL_ERROR "attnkit chose the application's build type")
endif()
