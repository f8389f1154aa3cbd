/* What the fake drivers remember: who holds what, and what has been compiled. */
#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

#include "faults/fault.h"

enum {
    CAPACITY = 4096
};

static void check_room(size_t count)
{
    if (count == CAPACITY) {
        fault_complain("more than %d driver objects", CAPACITY);
        abort();
    }
}

/* ---- References ---- */

static struct reference {
    const char *type;
    const void *handle;
    bool is_busy;
} references[CAPACITY];
static size_t reference_count;

static struct reference *find_reference(const void *handle)
{
    for (size_t index = reference_count; index-- > 0;)
        if (references[index].handle == handle)
            return &references[index];
    return NULL;
}

void ledger_add(const char *type, const void *handle)
{
    check_room(reference_count);
    references[reference_count++] = (struct reference){type, handle, false};
}

bool ledger_remove(const char *type, const void *handle)
{
    struct reference *found = find_reference(handle);
    if (!found) {
        fault_complain("a %s is destroyed that the library does not hold", type);
        return false;
    }
    if (found->is_busy)
        fault_complain("a %s is destroyed while its work may be running", type);
    *found = references[--reference_count];
    return true;
}

void ledger_set_busy(const void *handle, bool is_busy)
{
    struct reference *found = find_reference(handle);
    if (found)
        found->is_busy = is_busy;
}

long ledger_count(void)
{
    return (long)reference_count;
}

const char *ledger_newest_type(void)
{
    return reference_count ? references[reference_count - 1].type : "none";
}

/* ---- Compiled things ---- */

static struct memo {
    uint64_t hash;
    void *made;
} memos[CAPACITY];
static size_t memo_count;

static uint64_t hash_of(const char *type, const void *bytes, size_t size_bytes)
{
    return XXH3_64bits_withSeed(bytes, size_bytes, XXH3_64bits(type, strlen(type)));
}

void *memo_find(const char *type, const void *bytes, size_t size_bytes)
{
    const uint64_t hash = hash_of(type, bytes, size_bytes);
    for (size_t index = 0; index < memo_count; index++)
        if (memos[index].hash == hash)
            return memos[index].made;
    return NULL;
}

void memo_keep(const char *type, const void *bytes, size_t size_bytes, void *made)
{
    if (memo_find(type, bytes, size_bytes))
        return;
    check_room(memo_count);
    memos[memo_count++] = (struct memo){hash_of(type, bytes, size_bytes), made};
}

/* ---- Functions ---- */

void (*stand_in_for(const stand_in *table, const char *name, void (*real)(void)))(void)
{
    static const char *const makers[] = {"vkCreate", "vkAllocate", "clCreate", "clEnqueue"};
    for (; real && table->name; table++) {
        if (strcmp(table->name, name) == 0) {
            memcpy(table->real, (const void *)&real, sizeof real);
            return table->fake;
        }
    }
    for (size_t index = 0; real && index < AK_COUNT(makers); index++)
        if (strncmp(name, makers[index], strlen(makers[index])) == 0)
            fault_complain("%s can fail, and needs a fake", name);
    return real;
}
