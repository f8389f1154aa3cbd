#include "program/program.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <xxhash.h>

#include "base/os.h"
#include "program/source.h"

/* A program that somebody has asked for. Its own lock is held while it builds, so that a second
 * thread waits for this program only. */
typedef struct slot {
    ak_program program; /* first, so that a program leads back to its slot */
    struct slot *next;
    char *key;
    ak_mutex lock;
    char *failure; /* the message of a build that would fail again */
    ak_bytes note;
} slot;

struct ak_program_store {
    const ak_backend *backend;
    ak_backend_device *device;
    ak_cache *cache;
    const ak_logger *logger;
    _Atomic uint32_t count;
    ak_mutex lock; /* for the list alone */
    slot *slots;
};

ak_status ak_program_store_create(const ak_backend *backend, ak_backend_device *device,
                                  ak_cache *cache, const ak_logger *logger,
                                  ak_program_store **store)
{
    *store = ak_allocate(1, sizeof **store);
    if (!*store)
        return AK_ERROR_OUT_OF_MEMORY;
    **store =
        (ak_program_store){.backend = backend, .device = device, .cache = cache, .logger = logger};
    ak_mutex_init(&(*store)->lock);
    return AK_OK;
}

void ak_program_store_destroy(ak_program_store *store)
{
    if (!store)
        return;
    while (store->slots) {
        slot *first = store->slots;
        store->slots = first->next;
        if (first->program.handle)
            store->backend->program_destroy(first->program.handle);
        ak_mutex_destroy(&first->lock);
        ak_free(first->key);
        ak_free(first->failure);
        ak_free(first->note.data);
        ak_free(first);
    }
    ak_mutex_destroy(&store->lock);
    ak_free(store);
}

uint32_t ak_program_store_count(ak_program_store *store)
{
    return store->count;
}

/* Everything that a binary or a note depends on. The hash is first, where keys differ. */
static char *make_key(const ak_program_store *store, const ak_program_source *source)
{
    const XXH128_hash_t hash = XXH3_128bits(source->text, strlen(source->text));
    const char *identity = store->backend->device_identity(store->device);
    const size_t capacity = strlen(identity) + strlen(source->name) + 256;
    char *key = ak_allocate(capacity, 1);
    if (key)
        snprintf(key, capacity, "%016" PRIx64 "%016" PRIx64 " %s %" PRIu32 "\nattnkit %s %s\n%s",
                 (uint64_t)hash.high64, (uint64_t)hash.low64, source->name, source->args_bytes,
                 ak_version(), store->backend->name, identity);
    return key;
}

static slot *find_or_add_slot(ak_program_store *store, const ak_program_source *source)
{
    char *key = make_key(store, source);
    if (!key)
        return NULL;
    ak_mutex_lock(&store->lock);
    slot *found = store->slots;
    while (found && strcmp(found->key, key) != 0)
        found = found->next;
    if (!found && (found = ak_allocate(1, sizeof *found))) {
        *found = (slot){.next = store->slots, .key = key};
        ak_mutex_init(&found->lock);
        store->slots = found;
        key = NULL;
    }
    ak_mutex_unlock(&store->lock);
    ak_free(key);
    return found;
}

/* Without memory the note is lost, and whoever needs it learns it again. */
static void keep_note(slot *owner, const void *note, size_t size_bytes)
{
    ak_free(owner->note.data);
    owner->note = (ak_bytes){0};
    if (size_bytes > 0 && (owner->note.data = ak_allocate(size_bytes, 1))) {
        memcpy(owner->note.data, note, size_bytes);
        owner->note.size = size_bytes;
    }
}

static void load_binary(ak_program_store *store, slot *wanted, const ak_program_source *source,
                        const ak_bytes *binary)
{
    ak_backend_program *handle = NULL;
    if (store->backend->program_load(store->device, source, binary, &handle) != AK_OK) {
        ak_log(store->logger, AK_LOG_WARNING, "the driver refused the cached %s: %s", source->name,
               ak_last_error());
        return;
    }
    wanted->program.handle = handle;
    store->count++;
    ak_cache_count(store->cache, false);
    ak_log(store->logger, AK_LOG_DEBUG, "loaded %s from the cache", source->name);
}

static void load(ak_program_store *store, slot *wanted, const ak_program_source *source)
{
    ak_cache_entry entry;
    ak_bytes file;
    if (!ak_cache_load(store->cache, wanted->key, &entry, &file))
        return;
    keep_note(wanted, entry.note.data, entry.note.size);
    if (entry.build_failed) {
        wanted->failure = ak_allocate(entry.payload.size + 1, 1);
        if (wanted->failure)
            memcpy(wanted->failure, entry.payload.data, entry.payload.size);
    } else if (entry.payload.size > 0) {
        load_binary(store, wanted, source, &entry.payload);
    }
    ak_free(file.data);
}

static ak_status build(ak_program_store *store, slot *wanted, const ak_program_source *source)
{
    const uint64_t start_ns = ak_now_ns();
    ak_backend_program *handle = NULL;
    ak_bytes binary = {0};
    const ak_status status = store->backend->program_build(store->device, source, &handle, &binary);
    if (status == AK_OK) {
        wanted->program.handle = handle;
        store->count++;
        ak_cache_count(store->cache, true);
        ak_log(store->logger, AK_LOG_INFO, "compiled %s in %" PRIu64 " ms", source->name,
               (ak_now_ns() - start_ns) / 1000000);
        ak_cache_store(store->cache, wanted->key,
                       &(ak_cache_entry){.payload = binary, .note = wanted->note});
        ak_free(binary.data);
    } else if (status == AK_ERROR_COMPILE) {
        wanted->failure = ak_copy_string(ak_last_error());
        if (!wanted->failure)
            return AK_ERROR_OUT_OF_MEMORY;
        const ak_bytes message = {wanted->failure, strlen(wanted->failure)};
        ak_cache_store(store->cache, wanted->key,
                       &(ak_cache_entry){.build_failed = true, .payload = message});
    }
    return status == AK_BUILD_UNEXPLAINED ? AK_ERROR_COMPILE : status;
}

static ak_status fill_slot(ak_program_store *store, slot *wanted, const ak_program_source *source,
                           bool *compiled)
{
    ak_status status = AK_OK;
    ak_mutex_lock(&wanted->lock);
    if (!wanted->program.handle && !wanted->failure)
        load(store, wanted, source);
    *compiled = !wanted->program.handle && !wanted->failure;
    if (*compiled)
        status = build(store, wanted, source);
    if (wanted->failure)
        status = ak_fail(AK_ERROR_COMPILE, "%s", wanted->failure);
    ak_mutex_unlock(&wanted->lock);
    return status;
}

ak_status ak_program_get(ak_program_store *store, const ak_program_spec *spec, ak_program **program,
                         bool *compiled)
{
    *program = NULL;
    *compiled = false;
    char *text;
    AK_TRY(ak_source_assemble(store->backend->api, spec, &text));
    const ak_program_source source = {.name = spec->name,
                                      .text = text,
                                      .group_threads = spec->group_threads,
                                      .subgroup_size = spec->subgroup_size,
                                      .view_count = spec->view_count,
                                      .args_bytes = spec->args_bytes};
    slot *wanted = find_or_add_slot(store, &source);
    const ak_status status =
        wanted ? fill_slot(store, wanted, &source, compiled) : AK_ERROR_OUT_OF_MEMORY;
    ak_free(text);
    if (status == AK_OK)
        *program = &wanted->program;
    return status;
}

bool ak_program_load_note(ak_program_store *store, ak_program *program, void *note,
                          size_t size_bytes)
{
    (void)store;
    slot *owner = (slot *)program;
    ak_mutex_lock(&owner->lock);
    const bool has_note = owner->note.data && owner->note.size == size_bytes;
    if (has_note)
        memcpy(note, owner->note.data, size_bytes);
    ak_mutex_unlock(&owner->lock);
    return has_note;
}

void ak_program_save_note(ak_program_store *store, ak_program *program, const void *note,
                          size_t size_bytes)
{
    slot *owner = (slot *)program;
    ak_mutex_lock(&owner->lock);
    keep_note(owner, note, size_bytes);
    /* The binary is not kept in memory. If its entry has gone, the note goes with it. */
    ak_cache_entry entry;
    ak_bytes file;
    if (ak_cache_load(store->cache, owner->key, &entry, &file)) {
        entry.note = owner->note;
        ak_cache_store(store->cache, owner->key, &entry);
        ak_free(file.data);
    }
    ak_mutex_unlock(&owner->lock);
}
