# Copies into DESTINATION the DLLs that BINARIES need and Windows does not have. Each is looked for
# beside its user, in FOLDERS, and on the PATH. It runs while installing, or with `cmake -P`.
cmake_path(CONVERT "$ENV{PATH}" TO_CMAKE_PATH_LIST path)
file(GET_RUNTIME_DEPENDENCIES
     MODULES ${BINARIES} DIRECTORIES ${FOLDERS} ${path}
     RESOLVED_DEPENDENCIES_VAR found UNRESOLVED_DEPENDENCIES_VAR missing
     PRE_EXCLUDE_REGEXES "^(api|ext)-ms-" "^(kernel32|msvcrt)\\.dll$"
     POST_EXCLUDE_REGEXES "[/\\\\][Ss]ystem32[/\\\\]")
if(missing)
    message(FATAL_ERROR "The wheel needs ${missing}. Put the folder that has it on the PATH.")
endif()
file(COPY ${found} DESTINATION "${DESTINATION}")
