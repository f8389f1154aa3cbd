file(GLOB_RECURSE embedded RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS
     "${PROJECT_SOURCE_DIR}/runtime/kernels/*" "${PROJECT_SOURCE_DIR}/shaders/*"
     "${PROJECT_SOURCE_DIR}/cl/*" "${PROJECT_SOURCE_DIR}/runtime/ops/*")
list(FILTER embedded INCLUDE REGEX "^(shaders|cl)/|/kernels/")
list(FILTER embedded EXCLUDE REGEX "/[.#]|~$") # what editors leave behind
list(APPEND embedded devices.json)
list(JOIN embedded "\n" manifest)
file(CONFIGURE OUTPUT embedded.txt CONTENT "${manifest}\n")
list(TRANSFORM embedded PREPEND "${PROJECT_SOURCE_DIR}/")
add_custom_command(
    OUTPUT embedded_files.c
    COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" -DMANIFEST=embedded.txt
            -DOUTPUT=embedded_files.c -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
    DEPENDS ${embedded} "${CMAKE_CURRENT_BINARY_DIR}/embedded.txt"
            "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
    COMMENT "Embedding the kernels and devices.json"
    VERBATIM)

attnkit_glob_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_library(attnkit_objects OBJECT ${sources} embedded_files.c)
set_target_properties(attnkit_objects PROPERTIES C_VISIBILITY_PRESET hidden)
target_compile_definitions(attnkit_objects PRIVATE AK_BUILDING_LIBRARY)
target_include_directories(attnkit_objects PUBLIC . include)
# The host reads kernels/formats/, and kernels name files from the root.
target_include_directories(attnkit_objects PRIVATE "${PROJECT_SOURCE_DIR}")
# The Vulkan and OpenCL loaders are opened at run time, never linked.
target_link_libraries(attnkit_objects PUBLIC attnkit_glslang attnkit_opencl_headers attnkit_cjson
                      attnkit_xxhash Threads::Threads ${CMAKE_DL_LIBS} ${ATTNKIT_MATH_LIBRARY})

add_library(attnkit SHARED)
add_library(attnkit::attnkit ALIAS attnkit)
target_link_libraries(attnkit PRIVATE attnkit_objects)
target_include_directories(attnkit INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
set_target_properties(attnkit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
if(APPLE)
    target_link_options(attnkit PRIVATE "LINKER:-exported_symbol,_ak_*")
elseif(NOT WIN32)
    # Hidden visibility does not reach a static glslang.
    set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
    target_link_options(attnkit PRIVATE "LINKER:--version-script=${exports}")
    set_target_properties(attnkit PROPERTIES LINK_DEPENDS "${exports}")
endif()

add_library(attnkit_static STATIC)
add_library(attnkit::static ALIAS attnkit_static)
target_link_libraries(attnkit_static PRIVATE attnkit_objects)
target_include_directories(attnkit_static INTERFACE include)
if(MSVC) # attnkit.lib is the DLL's
    set_target_properties(attnkit_static PROPERTIES OUTPUT_NAME attnkit_static)
else()
    set_target_properties(attnkit_static PROPERTIES OUTPUT_NAME attnkit)
endif()

# The same code with its inner functions visible, for the unit tests.
add_library(attnkit_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(attnkit_internal PUBLIC attnkit_objects)
