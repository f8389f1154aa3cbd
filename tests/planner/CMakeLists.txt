# Property tests of the planner. They include kernel headers, which name files from the root.
if(NOT WIN32)
    attnkit_glob_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
    add_executable(test_planner ${sources})
    target_include_directories(test_planner SYSTEM PRIVATE "${PROJECT_SOURCE_DIR}")
    target_link_libraries(test_planner PRIVATE ${libraries})
    attnkit_add_sanitizer_hooks(test_planner)
    attnkit_add_test(test_planner test_planner)
endif()
