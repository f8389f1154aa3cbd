#include <attnkit/attnkit.h>

#define QUOTE(number) #number
#define VERSION_TEXT(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *ak_version(void)
{
    return VERSION_TEXT(AK_VERSION_MAJOR, AK_VERSION_MINOR, AK_VERSION_PATCH);
}
