# The command, with mutant.c between the library and its table of kernel files.
add_executable(attnkit_mutant mutant.c $<TARGET_OBJECTS:attnkit_command>)
add_dependencies(attnkit_mutant attnkit_command)
set_target_properties(attnkit_mutant PROPERTIES OUTPUT_NAME attnkit-mutant)
target_link_libraries(attnkit_mutant PRIVATE attnkit_host attnkit_internal)
target_link_options(attnkit_mutant PRIVATE LINKER:--wrap=ak_embedded_find,--wrap=ak_trial_expect)
