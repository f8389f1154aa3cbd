# Random calls on real devices. They compile too much for a unit test; `./run test properties` and
# `./run test limits` run them.
add_executable(property_calls calls.c draw_delta.c draw_heads.c draw_rows.c scatter.c)
target_link_libraries(property_calls PRIVATE ${libraries})
attnkit_add_sanitizer_hooks(property_calls)
