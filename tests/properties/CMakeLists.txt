# Random calls on real devices. They compile too much for a unit test; `./run test properties` and
# `./run test limits` run them.
attnkit_glob_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_executable(property_calls ${sources})
target_link_libraries(property_calls PRIVATE ${libraries})
attnkit_add_sanitizer_hooks(property_calls)
