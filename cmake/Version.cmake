# Sets ATTNKIT_VERSION from the public header, the one place that holds it.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../runtime/include/attnkit/attnkit.h" ATTNKIT_VERSION
     REGEX "^#define AK_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM ATTNKIT_VERSION REPLACE "^.* " "")
list(JOIN ATTNKIT_VERSION "." ATTNKIT_VERSION)
