/* Values in a row of bytes, for another process of the same executable to read in the same order.
 */
#ifndef HOST_SUPPORT_PACKET_H
#define HOST_SUPPORT_PACKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. */
typedef struct packet {
    uint8_t *bytes;
    size_t size_bytes, capacity;
} packet;

void packet_add(packet *out, const void *data, size_t size_bytes);
void packet_add_count(packet *out, uint64_t count);

/* Adds the size too. */
void packet_add_block(packet *out, const void *data, size_t size_bytes);

/* `string` may be NULL. */
void packet_add_string(packet *out, const char *string);
void packet_free(packet *out);

/* Past the end it gives zeros and NULL. What it points to stays in the packet. */
typedef struct packet_reader {
    const uint8_t *next;
    size_t left_bytes;
    bool ran_over;
} packet_reader;

packet_reader packet_open(const packet *source);
void packet_take(packet_reader *in, void *data, size_t size_bytes);
uint64_t packet_take_count(packet_reader *in);
packet_reader packet_take_block(packet_reader *in);
const char *packet_take_string(packet_reader *in);

#endif
