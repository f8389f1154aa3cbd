/* Facts that both backends must spell the same way, so that one GPU is recognised through both. */
#ifndef AK_BACKEND_DESCRIBE_H
#define AK_BACKEND_DESCRIBE_H

#include "backend/facts.h"

/* Sets `architecture` from a word such as "gfx1151" or "GFX1151" in `name`, if there is one. */
void ak_describe_architecture(ak_device_facts *facts);

void ak_describe_location(ak_device_facts *facts, uint32_t domain, uint32_t bus, uint32_t device,
                          uint32_t function);

/* Writes a fixed-size text field of the facts, cutting what does not fit. Needs base/status.h. */
#define AK_DESCRIBE(field, ...) ((field)[0] = '\0', ak_append(field, sizeof(field), __VA_ARGS__))

#endif
