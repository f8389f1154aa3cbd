/* GLSL to SPIR-V, with the glslang that is linked in. */
#ifndef AK_BACKEND_VULKAN_COMPILER_H
#define AK_BACKEND_VULKAN_COMPILER_H

#include <glslang/build_info.h>

#include "backend/vulkan/objects.h"

#define AK_GLSLANG_AT_LEAST(major, minor) \
    (GLSLANG_VERSION_MAJOR * 1000 + GLSLANG_VERSION_MINOR >= (major)*1000 + (minor))

/* Targets SPIR-V 1.6 on Vulkan 1.3, else 1.5. The caller frees `spirv->data`. */
ak_status ak_vulkan_compile(const ak_vulkan_adapter *adapter, const ak_program_source *source,
                            ak_bytes *spirv);

#endif
