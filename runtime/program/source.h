/* Joins embedded kernel files into the one text that is hashed and compiled. */
#ifndef AK_PROGRAM_SOURCE_H
#define AK_PROGRAM_SOURCE_H

#include <attnkit/attnkit.h>

#include "base/embedded.h"
#include "plan/spec.h"

/* The text is, in order: for GLSL, "#version 460" and the extension for #line with file names;
 * GROUP_THREADS, SUBGROUP_SIZE, VIEW_COUNT and the spec's defines, in decimal with no suffix;
 * shaders/prelude.glsl or cl/prelude.cl; the spec's file. Each `#include "path"` line, with the
 * path from the project's root, is replaced by that file between #line marks, whatever #if
 * surrounds it. The caller frees `*text`. */
ak_status ak_source_assemble(ak_api api, const ak_program_spec *spec, char **text);

/* The same, from `files` in place of the embedded ones. */
ak_status ak_source_assemble_from(const ak_embedded_file *files, ak_api api,
                                  const ak_program_spec *spec, char **text);

#endif
