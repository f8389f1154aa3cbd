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

# A kernel for `attnkit check --kernel` needs the header, but not the library.
function(add_kernel name)
    add_library(${name} MODULE ${name}.c)
    target_include_directories(${name} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}"
                               $<TARGET_PROPERTY:attnkit::attnkit,INTERFACE_INCLUDE_DIRECTORIES>)
    target_link_libraries(${name} PRIVATE ${ARGN})
    set_target_properties(${name} PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)
endfunction()

add_example(first_call)
add_example(decode_loop)

# An application that owns the device links its API's loader. attnkit itself needs neither.
find_package(Vulkan 1.3 QUIET)
if(Vulkan_FOUND)
    add_library(vulkan_engine STATIC vulkan_engine.c)
    target_include_directories(vulkan_engine PUBLIC .)
    target_link_libraries(vulkan_engine PUBLIC Vulkan::Vulkan)
    set_target_properties(vulkan_engine PROPERTIES POSITION_INDEPENDENT_CODE ON)
    add_example(vulkan_interop vulkan_engine)
    if(Vulkan_GLSLANG_VALIDATOR_EXECUTABLE)
        # At configuration, so that the file is there for tools that read the source before a build.
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernel_vulkan.comp)
        execute_process(COMMAND "${Vulkan_GLSLANG_VALIDATOR_EXECUTABLE}" --quiet -V -x
                                -o "${CMAKE_CURRENT_BINARY_DIR}/kernel_vulkan.spv.inc"
                                "${CMAKE_CURRENT_SOURCE_DIR}/kernel_vulkan.comp"
                        COMMAND_ERROR_IS_FATAL ANY)
        add_kernel(kernel_vulkan vulkan_engine)
    else()
        message(STATUS "kernel_vulkan is not built: it needs glslangValidator")
    endif()
else()
    message(STATUS "vulkan_interop is not built: it needs Vulkan 1.3's headers and loader")
endif()

find_package(OpenCL QUIET)
if(OpenCL_FOUND)
    add_example(opencl_interop OpenCL::OpenCL)
    add_kernel(kernel_opencl OpenCL::OpenCL)
else()
    message(STATUS "opencl_interop is not built: it needs OpenCL's headers and loader")
endif()
