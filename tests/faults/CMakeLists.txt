# The programs of `./run test faults threads`. They are too slow for ctest.

set(wrapped calloc ak_free open64 close closedir fdopen fread ferror fwrite fclose stat64 rename
            unlink mkdir opendir readdir64 utimensat fstat64 fflush fsync flock ak_now_ns
            ak_sleep_us ak_library_find ak_vulkan_compile ak_vulkan_device_close
            ak_opencl_device_close ak_fork_claim_api)
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/threads\\.c$")
add_executable(survival EXCLUDE_FROM_ALL ${sources})
target_link_libraries(survival PRIVATE attnkit_test_support)
target_link_options(survival PRIVATE ${wrapped})
attnkit_add_sanitizer_hooks(survival)

add_executable(threads EXCLUDE_FROM_ALL threads.c workload.c)
target_link_libraries(threads PRIVATE attnkit_internal)
