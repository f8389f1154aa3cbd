#include "base/embedded.h"

#include <string.h>

const ak_embedded_file *ak_embedded_find(const ak_embedded_file *files, const char *path)
{
    for (; files->path; files++)
        if (strcmp(files->path, path) == 0)
            return files;
    return NULL;
}
