#include "program/source.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/status.h"

enum {
    MAX_INCLUDE_DEPTH = 16,
    MAX_PATH_BYTES = 256
};

/* The text is written twice: first with no room, to measure it. */
typedef struct writer {
    const ak_embedded_file *files;
    char *text;
    size_t size, capacity;
} writer;

AK_PRINTF(2) static void write_format(writer *out, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    out->size += (size_t)vsnprintf(out->text ? out->text + out->size : NULL,
                                   out->text ? out->capacity - out->size : 0, format, values);
    va_end(values);
}

static void write_line(writer *out, const char *line, size_t length)
{
    if (out->text) {
        memcpy(out->text + out->size, line, length);
        out->text[out->size + length] = '\n';
    }
    out->size += length + 1;
}

/* What follows the name, when the line is that preprocessor directive; otherwise NULL. */
static const char *after_directive(const char *line, const char *name)
{
    line += strspn(line, " \t");
    if (*line != '#')
        return NULL;
    line += 1 + strspn(line + 1, " \t");
    return strncmp(line, name, strlen(name)) == 0 ? line + strlen(name) : NULL;
}

/* What follows the opening quote, when the line includes a file of ours; otherwise NULL. */
static const char *included_path(const char *line)
{
    const char *argument = after_directive(line, "include");
    if (!argument)
        return NULL;
    argument += strspn(argument, " \t");
    return *argument == '"' ? argument + 1 : NULL;
}

static bool read_quoted_path(const char *text, char *path)
{
    const size_t length = strcspn(text, "\"\n");
    return text[length] == '"' &&
           snprintf(path, MAX_PATH_BYTES, "%.*s", (int)length, text) < MAX_PATH_BYTES;
}

static ak_status write_file(writer *out, const char *path, uint32_t depth);

static ak_status write_include(writer *out, const char *argument, uint32_t depth)
{
    char path[MAX_PATH_BYTES];
    if (!read_quoted_path(argument, path))
        return ak_fail(AK_ERROR_COMPILE, "#include needs a path in double quotes");
    if (depth == MAX_INCLUDE_DEPTH)
        return ak_fail(AK_ERROR_COMPILE, "includes nest more than %d deep", MAX_INCLUDE_DEPTH);
    return write_file(out, path, depth + 1);
}

static ak_status write_file(writer *out, const char *path, uint32_t depth)
{
    const ak_embedded_file *file = ak_embedded_find(out->files, path);
    if (!file)
        return ak_fail(AK_ERROR_COMPILE, "there is no kernel file \"%s\"", path);

    write_format(out, "#line 1 \"%s\"\n", path);
    bool has_included = false;
    uint32_t number = 1;
    for (const char *line = file->text; *line; number++) {
        const size_t length = strcspn(line, "\r\n");
        const char *argument = included_path(line);
        if (!argument)
            write_line(out, line, length);
        else if (write_include(out, argument, depth) != AK_OK)
            return ak_fail(AK_ERROR_COMPILE, "%s:%" PRIu32 ": %s", path, number, ak_last_error());
        has_included = has_included || argument;

        /* A compiler ignores the marks in a branch that it skips, so each branch's end has one. */
        const bool ends_branch = after_directive(line, "el") || after_directive(line, "endif");
        if (argument || (has_included && ends_branch && line[length - 1] != '\\'))
            write_format(out, "#line %" PRIu32 " \"%s\"\n", number + 1, path);
        line += length;
        line += *line == '\r';
        line += *line == '\n';
    }
    return AK_OK;
}

static void write_define(writer *out, const char *name, uint32_t value)
{
    write_format(out, "#define %s %" PRIu32 "\n", name, value);
}

static ak_status write_program(writer *out, ak_api api, const ak_program_spec *spec)
{
    if (api == AK_API_VULKAN)
        write_format(out, "#version 460\n"
                          "#extension GL_GOOGLE_cpp_style_line_directive : require\n");
    write_define(out, "GROUP_THREADS", spec->group_threads);
    write_define(out, "SUBGROUP_SIZE", spec->subgroup_size);
    write_define(out, "VIEW_COUNT", spec->view_count);
    for (uint32_t index = 0; index < spec->define_count; index++)
        write_define(out, spec->defines[index].name, spec->defines[index].value);
    AK_TRY(write_file(out, api == AK_API_VULKAN ? "shaders/prelude.glsl" : "cl/prelude.cl", 0));
    return write_file(out, spec->file, 0);
}

ak_status ak_source_assemble_from(const ak_embedded_file *files, ak_api api,
                                  const ak_program_spec *spec, char **text)
{
    writer measure = {.files = files};
    *text = NULL;
    AK_TRY(write_program(&measure, api, spec));
    *text = ak_allocate(measure.size + 1, 1);
    if (!*text)
        return AK_ERROR_OUT_OF_MEMORY;
    writer out = {.files = files, .text = *text, .capacity = measure.size + 1};
    return write_program(&out, api, spec);
}

ak_status ak_source_assemble(ak_api api, const ak_program_spec *spec, char **text)
{
    return ak_source_assemble_from(ak_embedded_files, api, spec, text);
}
