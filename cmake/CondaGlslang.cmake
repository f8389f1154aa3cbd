# Takes glslang and the Vulkan headers from a conda prefix. The prefix also holds its own zlib, X11
# and more, so the build never sees it: it sees links to the few files it needs, under deps/.

# Sets `result` to whether the prefix's C++ runtime is newer than the system's.
function(attnkit_prefix_has_newer_cxx prefix result)
    execute_process(COMMAND "${CMAKE_C_COMPILER}" -print-file-name=libstdc++.so.6
                    OUTPUT_VARIABLE system_file OUTPUT_STRIP_TRAILING_WHITESPACE)
    set(prefix_file "${prefix}/lib/libstdc++.so.6")
    foreach(side system prefix)
        file(REAL_PATH "${${side}_file}" real_file)
        string(REGEX MATCH "[0-9][0-9.]*$" ${side}_version "${real_file}")
    endforeach()
    if(prefix_version VERSION_GREATER system_version)
        set(${result} TRUE PARENT_SCOPE)
    endif()
endfunction()

function(attnkit_use_conda_glslang prefix)
    file(REAL_PATH "${prefix}" prefix BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    foreach(header glslang/build_info.h vulkan/vulkan_core.h)
        if(NOT EXISTS "${prefix}/include/${header}")
            message(FATAL_ERROR "${prefix} has no include/${header}. ATTNKIT_DEPS_PREFIX needs "
                                "conda-forge's glslang and libvulkan-headers.")
        endif()
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
                     "${prefix}/include/${header}")
    endforeach()

    file(GLOB entries RELATIVE "${prefix}" "${prefix}/lib/libglslang*" "${prefix}/lib/libSPIRV*")
    list(APPEND entries include/glslang include/vulkan include/vk_video)
    # A process has one C++ runtime, and drivers load into it later. The prefix's lavapipe needs the
    # prefix's runtime and the system's drivers need the system's; the newer one serves both.
    attnkit_prefix_has_newer_cxx("${prefix}" has_newer_cxx)
    if(has_newer_cxx)
        list(APPEND entries lib/libstdc++.so.6 lib/libgcc_s.so.1)
    endif()

    set(view "${PROJECT_BINARY_DIR}/deps")
    file(REMOVE_RECURSE "${view}")
    file(MAKE_DIRECTORY "${view}/include" "${view}/lib")
    foreach(entry IN LISTS entries)
        file(CREATE_LINK "${prefix}/${entry}" "${view}/${entry}" SYMBOLIC)
    endforeach()

    target_include_directories(attnkit_glslang INTERFACE "${view}/include")
    foreach(name SPIRV glslang glslang-default-resource-limits)
        target_link_libraries(attnkit_glslang INTERFACE
                              "${view}/lib/lib${name}${CMAKE_SHARED_LIBRARY_SUFFIX}")
    endforeach()
    if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
        # RPATH, unlike RUNPATH, also holds for whichever library asks for the C++ runtime first.
        add_link_options(LINKER:--disable-new-dtags)
        set(CMAKE_BUILD_RPATH "${view}/lib" PARENT_SCOPE)
    endif()
    message(STATUS "glslang and the Vulkan headers: ${prefix}")
endfunction()
