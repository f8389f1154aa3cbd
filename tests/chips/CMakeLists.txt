# `./run test chips` puts these together.
add_executable(chip_plans plans.c)
target_link_libraries(chip_plans PRIVATE ${libraries})
target_link_options(chip_plans PRIVATE "LINKER:--wrap=ak_program_load_note,--wrap=ak_plan_measure_layout")

find_path(ATTNKIT_DRM_INCLUDE_DIR i915_drm.h PATH_SUFFIXES libdrm)
if(ATTNKIT_DRM_INCLUDE_DIR)
    add_library(attnkit_intel_kernel MODULE intel_kernel.c)
    target_compile_definitions(attnkit_intel_kernel PRIVATE _DEFAULT_SOURCE)
    target_include_directories(attnkit_intel_kernel SYSTEM PRIVATE "${ATTNKIT_DRM_INCLUDE_DIR}")
    set_target_properties(attnkit_intel_kernel PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
endif()
