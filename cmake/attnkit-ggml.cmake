# Runs the attention of a ggml application on attnkit. docs/llama-cpp.md is the guide.
#
#   cmake -DGGML_VULKAN=ON -DCMAKE_PROJECT_INCLUDE=PREFIX/lib/cmake/attnkit/attnkit-ggml.cmake
#
# Once the application has defined the target ggml-vulkan, that target gets the adapter from ggml/
# beside this file, and compiles a copy of ggml-vulkan.cpp with hooks in place of the original.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.21)
    message(FATAL_ERROR "attnkit-ggml.cmake needs CMake 3.21; this is ${CMAKE_VERSION}.")
endif()
if(NOT EXISTS "${CMAKE_CURRENT_LIST_DIR}/attnkit-config.cmake")
    message(FATAL_ERROR "${CMAKE_CURRENT_LIST_FILE} is not an installed copy. Run `./run build` and "
                        "`cmake --install build --prefix PREFIX` in attnkit's folder, and name "
                        "PREFIX/lib/cmake/attnkit/attnkit-ggml.cmake.")
endif()

# The functions keep these policies, whichever the application has.
cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

function(attnkit_ggml_refuse cause)
    message(FATAL_ERROR "attnkit cannot hook into this ggml: ${cause}. It works with ggml 1.0.0, "
                        "as in llama-cpp-python 0.3.38, and ggml 0.13.1, as in pywhispercpp 1.5.1. "
                        "To build without attnkit, configure with -UCMAKE_PROJECT_INCLUDE.")
endfunction()

# Replaces `anchor`, which must occur once in the caller's `text`. In `replacement` it is <ANCHOR>.
function(attnkit_ggml_place anchor replacement)
    string(FIND "${text}" "${anchor}" first)
    string(FIND "${text}" "${anchor}" last REVERSE)
    if(first EQUAL -1 OR NOT first EQUAL last)
        attnkit_ggml_refuse("its ggml-vulkan.cpp does not have exactly one `${anchor}`")
    endif()
    string(REPLACE "<ANCHOR>" "${anchor}" replacement "${replacement}")
    string(REPLACE "${anchor}" "${replacement}" text "${text}")
    set(text "${text}" PARENT_SCOPE)
endfunction()

# No hook adds a line, so the compiler's messages point into the original.
function(attnkit_ggml_write_copy original copy adapter)
    file(READ "${original}" text)
    attnkit_ggml_place("device->device = device->physical_device.createDevice(device_create_info);"
                       "attnkit_create_device(*device, device_create_info, compute_queue_family_index);")
    attnkit_ggml_place("device.destroyDescriptorSetLayout(dsl);" "attnkit_close_device(*this); <ANCHOR>")
    attnkit_ggml_place(" ggml_backend_vk_device_supports_op," " attnkit_supports_op,")
    attnkit_ggml_place("ggml_vk_flash_attn(ctx, compute_ctx, src0, src1, src2, src3, node->src[4], node);"
                       "if (!attnkit_record(ctx, cgraph, node_idx)) <ANCHOR>")
    attnkit_ggml_place("ggml_vk_gated_delta_net(ctx, compute_ctx, node);"
                       "if (!attnkit_record(ctx, cgraph, node_idx)) <ANCHOR>")
    attnkit_ggml_place("void ggml_vk_graph_cleanup(ggml_backend_vk_context * ctx) {"
                       "<ANCHOR> attnkit_finish_work(ctx);")
    attnkit_ggml_place("ctx->device->device.destroyFence(ctx->fence);" "attnkit_close_backend(ctx); <ANCHOR>")
    string(FIND "${text}" "compute_queue->handle" handle)
    string(COMPARE NOTEQUAL "${handle}" -1 has_handles)
    string(FIND "${text}" "device->pipeline_gated_delta_net_cm_v128" chunks)
    string(COMPARE NOTEQUAL "${chunks}" -1 has_chunks)
    file(WRITE "${copy}.new"
         "#define ATTNKIT_GGML_QUEUE_HANDLES ${has_handles}\n"
         "#define ATTNKIT_GGML_DELTA_CHUNKS ${has_chunks}\n#include \"${adapter}/hooks.hpp\"\n"
         "#line 1 \"${original}\"\n${text}\n#include \"${adapter}/hooks_inside.hpp\"\n")
    file(COPY_FILE "${copy}.new" "${copy}" ONLY_IF_DIFFERENT)
    file(REMOVE "${copy}.new")
endfunction()

# The application's own RPATH may be replaced when it is installed, so the library's folder is given
# as an option of the link.
function(attnkit_ggml_link package)
    get_target_property(type ggml-vulkan TYPE)
    string(COMPARE EQUAL "${type}" STATIC_LIBRARY is_static)
    set(attnkit_DIR "${package}")
    if(ATTNKIT_GGML_STATIC OR (is_static AND NOT DEFINED ATTNKIT_GGML_STATIC))
        find_package(attnkit CONFIG REQUIRED COMPONENTS static)
        set(library attnkit::static)
    else()
        find_package(attnkit CONFIG REQUIRED)
        set(library attnkit::attnkit)
        if(UNIX)
            get_filename_component(folder "${package}/../.." ABSOLUTE)
            target_link_options(${library} INTERFACE "LINKER:-rpath,${folder}")
        endif()
    endif()
    target_link_libraries(ggml-vulkan PRIVATE ${library})
    message(STATUS "attnkit ${attnkit_VERSION} serves ggml's attention, as ${library}")
endfunction()

function(attnkit_ggml_attach)
    if(NOT TARGET ggml-vulkan)
        message(FATAL_ERROR "attnkit runs inside ggml's Vulkan back end, which this build does not "
                            "compile. Add -DGGML_VULKAN=ON, and use the application's own ggml.")
    endif()
    set(adapter "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ggml")
    get_target_property(folder ggml-vulkan SOURCE_DIR)
    get_target_property(sources ggml-vulkan SOURCES)
    set(original "${folder}/ggml-vulkan.cpp")
    if(NOT "ggml-vulkan.cpp" IN_LIST sources)
        attnkit_ggml_refuse("its target ggml-vulkan has no source ggml-vulkan.cpp")
    endif()
    set(copy "${CMAKE_BINARY_DIR}/attnkit-ggml/ggml-vulkan.cpp")
    attnkit_ggml_write_copy("${original}" "${copy}" "${adapter}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${original}")

    list(REMOVE_ITEM sources ggml-vulkan.cpp)
    file(GLOB ours "${adapter}/*.cpp")
    set_property(TARGET ggml-vulkan PROPERTY SOURCES "${copy}" ${ours} ${sources})
    set_source_files_properties("${copy}" TARGET_DIRECTORY ggml-vulkan
                                PROPERTIES INCLUDE_DIRECTORIES "${folder}")
    attnkit_ggml_link("${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
endfunction()

cmake_policy(POP)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL attnkit_ggml_attach)
