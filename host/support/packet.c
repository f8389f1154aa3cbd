#include "support/packet.h"

#include "support/failure.h"

#include <stdlib.h>
#include <string.h>

void packet_add(packet *out, const void *data, size_t size_bytes)
{
    if (size_bytes == 0) {
        return;
    }
    if (size_bytes > out->capacity - out->size_bytes) {
        out->capacity = 2 * out->size_bytes + size_bytes;
        out->bytes = reallocate(out->bytes, out->capacity, 1);
    }
    memcpy(out->bytes + out->size_bytes, data, size_bytes);
    out->size_bytes += size_bytes;
}

void packet_add_count(packet *out, uint64_t count)
{
    packet_add(out, &count, sizeof count);
}

void packet_add_block(packet *out, const void *data, size_t size_bytes)
{
    packet_add_count(out, size_bytes);
    packet_add(out, data, size_bytes);
}

void packet_add_string(packet *out, const char *string)
{
    packet_add_block(out, string, string ? strlen(string) + 1 : 0);
}

void packet_free(packet *out)
{
    free(out->bytes);
    *out = (packet){0};
}

packet_reader packet_open(const packet *source)
{
    return (packet_reader){.next = source->bytes, .left_bytes = source->size_bytes};
}

static packet_reader take_part(packet_reader *in, uint64_t size_bytes)
{
    in->ran_over |= size_bytes > in->left_bytes;
    if (in->ran_over || size_bytes == 0) {
        return (packet_reader){0};
    }
    packet_reader part = {.next = in->next, .left_bytes = (size_t)size_bytes};
    in->next += size_bytes;
    in->left_bytes -= (size_t)size_bytes;
    return part;
}

void packet_take(packet_reader *in, void *data, size_t size_bytes)
{
    packet_reader part = take_part(in, size_bytes);
    if (part.next) {
        memcpy(data, part.next, size_bytes);
    } else {
        memset(data, 0, size_bytes);
    }
}

uint64_t packet_take_count(packet_reader *in)
{
    uint64_t count = 0;
    packet_take(in, &count, sizeof count);
    return count;
}

packet_reader packet_take_block(packet_reader *in)
{
    return take_part(in, packet_take_count(in));
}

const char *packet_take_string(packet_reader *in)
{
    packet_reader block = packet_take_block(in);
    return block.next && block.next[block.left_bytes - 1] == '\0' ? (const char *)block.next : NULL;
}
