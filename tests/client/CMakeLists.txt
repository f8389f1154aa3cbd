# These tests are outside clients: they see only the public headers and the shared library, and make
# their own Vulkan and OpenCL objects.
function(attnkit_add_client_test name)
    add_executable(${name} ${name}.c growing.c rows.c ../support/expect.c)
    target_link_libraries(${name} PRIVATE attnkit::attnkit attnkit_cmocka ${ARGN})
    attnkit_add_sanitizer_hooks(${name})
    attnkit_add_test(${name} ${name})
endfunction()

if(TARGET vulkan_engine)
    foreach(name test_vulkan_import test_vulkan_recording)
        attnkit_add_client_test(${name} vulkan_engine)
        target_sources(${name} PRIVATE vulkan_app.c)
    endforeach()
endif()

find_package(OpenCL QUIET)
if(OpenCL_FOUND AND NOT WIN32)
    attnkit_add_client_test(test_opencl_import OpenCL::OpenCL)
endif()
