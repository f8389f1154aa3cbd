# `./run test limits` puts these together.
if(NOT WIN32)
    add_library(attnkit_smallest_icd MODULE smallest_icd.c)
    target_include_directories(attnkit_smallest_icd SYSTEM PRIVATE
                               "$<TARGET_PROPERTY:attnkit_glslang,INTERFACE_INCLUDE_DIRECTORIES>")
    target_link_libraries(attnkit_smallest_icd PRIVATE ${CMAKE_DL_LIBS})
    set_target_properties(attnkit_smallest_icd PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
    add_executable(limits_extremes extremes.c)
    target_link_libraries(limits_extremes PRIVATE ${libraries})
endif()
