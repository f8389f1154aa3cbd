/* Facts that both backends must spell the same way, so that one GPU is recognised through both. */
#ifndef AK_BACKEND_DESCRIBE_H
#define AK_BACKEND_DESCRIBE_H

#include "backend/facts.h"

enum {
    AK_VENDOR_AMD = 0x1002,
    AK_VENDOR_INTEL = 0x8086,
    AK_VENDOR_NVIDIA = 0x10de
};

/* Sets `architecture`, once the kind, the name and the ids are known. A word such as "gfx1151" in
 * the name is the compiler's own target, and comes first; then the PCI id; then the name. */
void ak_describe_architecture(ak_device_facts *facts);

void ak_describe_location(ak_device_facts *facts, uint32_t domain, uint32_t bus, uint32_t device,
                          uint32_t function);

/* Writes a fixed-size text field of the facts, cutting what does not fit. Needs base/status.h. */
#define AK_DESCRIBE(field, ...) ((field)[0] = '\0', ak_append(field, sizeof(field), __VA_ARGS__))

#endif
