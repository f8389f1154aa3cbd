#include "backend/describe.h"

#include <string.h>

#include "base/status.h"

void ak_describe_architecture(ak_device_facts *facts)
{
    char name[sizeof facts->name];
    for (size_t i = 0; i < sizeof name; i++) {
        name[i] = facts->name[i];
        if (name[i] >= 'A' && name[i] <= 'Z')
            name[i] = (char)(name[i] - 'A' + 'a');
    }
    for (const char *word = strstr(name, "gfx"); word; word = strstr(word + 3, "gfx")) {
        const size_t digits = strspn(word + 3, "0123456789abcdef");
        if (digits >= 3) {
            AK_DESCRIBE(facts->architecture, "%.*s", (int)digits + 3, word);
            return;
        }
    }
}

void ak_describe_location(ak_device_facts *facts, uint32_t domain, uint32_t bus, uint32_t device,
                          uint32_t function)
{
    AK_DESCRIBE(facts->location, "%04x:%02x:%02x.%x", domain, bus, device, function);
}
