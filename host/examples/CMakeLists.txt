# Builds inside attnkit's tree, and by itself against an installed attnkit:
#   cmake -S host/examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.21)
project(attnkit_examples LANGUAGES C)
if(NOT TARGET attnkit::attnkit)
    find_package(attnkit 0.1 REQUIRED)
endif()

function(add_example name)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE attnkit::attnkit ${ARGN})
endfunction()

add_example(first_call)
add_example(decode_loop)

# An application that owns the device links its API's loader. attnkit itself needs neither.
find_package(Vulkan 1.3 QUIET)
if(Vulkan_FOUND)
    add_library(vulkan_engine STATIC vulkan_engine.c)
    target_include_directories(vulkan_engine PUBLIC .)
    target_link_libraries(vulkan_engine PUBLIC Vulkan::Vulkan)
    add_example(vulkan_interop vulkan_engine)
else()
    message(STATUS "vulkan_interop is not built: it needs Vulkan 1.3's headers and loader")
endif()

find_package(OpenCL QUIET)
if(OpenCL_FOUND)
    add_example(opencl_interop OpenCL::OpenCL)
else()
    message(STATUS "opencl_interop is not built: it needs OpenCL's headers and loader")
endif()
