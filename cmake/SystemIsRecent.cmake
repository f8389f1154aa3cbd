# Sets ATTNKIT_SYSTEM_IS_RECENT: whether the glslang and Vulkan headers of $VULKAN_SDK or of the
# system can build every kernel. ./run asks the same with `cmake -P`, which prints TRUE or FALSE.
function(attnkit_check_system_is_recent)
    set(ATTNKIT_SYSTEM_IS_RECENT FALSE PARENT_SCOPE)
    set(places HINTS "$ENV{VULKAN_SDK}" PATHS /usr/local /usr /opt/homebrew PATH_SUFFIXES include
               NO_SYSTEM_ENVIRONMENT_PATH NO_CACHE)
    find_file(build_info glslang/build_info.h ${places})
    find_file(vulkan_core vulkan/vulkan_core.h ${places})
    if(NOT build_info OR NOT vulkan_core)
        return()
    endif()

    file(STRINGS "${build_info}" version REGEX "^#define GLSLANG_VERSION_(MAJOR|MINOR) ")
    list(TRANSFORM version REPLACE "^.* " "")
    list(JOIN version "." version)
    # bf16 cooperative matrices are the newest feature that the kernels use.
    file(STRINGS "${vulkan_core}" has_bfloat16 REGEX "^#define VK_KHR_shader_bfloat16 ")
    if(version VERSION_GREATER_EQUAL 15.3 AND has_bfloat16)
        set(ATTNKIT_SYSTEM_IS_RECENT TRUE PARENT_SCOPE)
    endif()
endfunction()

attnkit_check_system_is_recent()
if(CMAKE_SCRIPT_MODE_FILE)
    message("${ATTNKIT_SYSTEM_IS_RECENT}")
endif()
