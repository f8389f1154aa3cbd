# Every build compiles the fuzzer, so that it cannot rot. Linking it needs clang's libFuzzer.
attnkit_glob_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_library(attnkit_fuzz_objects OBJECT ${sources} ../support/zip.c)
target_link_libraries(attnkit_fuzz_objects PUBLIC attnkit_host attnkit_internal)

if(ATTNKIT_FUZZ)
    add_executable(attnkit_fuzz)
    target_link_libraries(attnkit_fuzz PRIVATE attnkit_fuzz_objects)
    target_link_options(attnkit_fuzz PRIVATE -fsanitize=fuzzer
                        LINKER:--wrap=system_run_parallel LINKER:--wrap=ak_offline_report_programs)
endif()
