attnkit_import(attnkit_zlib HEADER zlib.h LIBRARY z PACKAGE zlib1g-dev)
attnkit_import(attnkit_zip HEADER zip.h LIBRARY zip PACKAGE libzip-dev)
if(NOT WIN32)
    find_package(Iconv REQUIRED) # a part of the C library, except on macOS
endif()

# Host code sees only the public headers, and the reader of JSON text. Whoever links it chooses which
# build of the library.
attnkit_glob_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
list(FILTER sources EXCLUDE REGEX "^(cli|examples|python)/")
add_library(attnkit_host_headers INTERFACE)
target_include_directories(attnkit_host_headers INTERFACE . ../runtime/include)
target_link_libraries(attnkit_host_headers INTERFACE attnkit_cjson attnkit_zip attnkit_zlib
                      Threads::Threads $<TARGET_NAME_IF_EXISTS:Iconv::Iconv>
                      attnkit_opencl_headers ${CMAKE_DL_LIBS} ${ATTNKIT_MATH_LIBRARY})
# On Windows, a manifest makes arguments and paths UTF-8.
if(MSVC)
    target_sources(attnkit_host_headers INTERFACE support/utf8.manifest)
elseif(WIN32)
    enable_language(RC)
    target_sources(attnkit_host_headers INTERFACE support/utf8.rc)
endif()
set(scripts __init__.py tensors.py kernel.py delta.py server.py) # each after those that it imports
list(JOIN scripts "\n" lines)
file(CONFIGURE OUTPUT embedded.txt CONTENT "${lines}\n")
list(TRANSFORM scripts PREPEND python/attnkit/_judge/)
add_custom_command(
    OUTPUT embedded_files.c
    COMMAND "${CMAKE_COMMAND}" "-DROOT=${CMAKE_CURRENT_SOURCE_DIR}/python/attnkit/_judge"
            -DMANIFEST=embedded.txt -DHEADER=foreign/script.h -DTYPE=foreign_script -DOUTPUT=embedded_files.c
            -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
    DEPENDS ${scripts} "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
    VERBATIM)
add_library(attnkit_host STATIC ${sources} embedded_files.c ../runtime/profile/json_text.c)
target_link_libraries(attnkit_host PUBLIC attnkit_host_headers)

attnkit_glob_sources(command_sources cli)
add_executable(attnkit_command ${command_sources})
set_target_properties(attnkit_command PROPERTIES OUTPUT_NAME attnkit)
target_link_libraries(attnkit_command PRIVATE attnkit_host attnkit)
