/* The files that the build copies into the library: devices.json and every kernel source. */
#ifndef AK_BASE_EMBEDDED_H
#define AK_BASE_EMBEDDED_H

typedef struct ak_embedded_file {
    const char *path; /* from the project's root, such as "shaders/prelude.glsl" */
    const char *text;
} ak_embedded_file;

/* Ends with a row whose path is NULL. */
extern const ak_embedded_file ak_embedded_files[];

/* The row of `files` with that path, or NULL. */
const ak_embedded_file *ak_embedded_find(const ak_embedded_file *files, const char *path);

#endif
