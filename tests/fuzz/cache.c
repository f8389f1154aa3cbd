/* A cache entry: its envelope, the Vulkan binary in that, and the matrix layout in its note. */
#include "program/cache.h"
#include "backend/vulkan/objects.h"
#include "fuzz/fuzz.h"
#include "profile/record.h"
#include "program/cache_files.h"

#include <xxhash.h>

#include <string.h>

#define KEY "a program on a driver"

enum {
    CHECKSUM_START = 8,
    CHECKSUM_END = 16
};

static const ak_record *record_with_matrices(void)
{
    const ak_record *record = NULL;
    REQUIRE(ak_record_find("gfx1151-vulkan", &record) == AK_OK);
    return record;
}

static void write_seed(ak_cache_entry entry)
{
    ak_bytes file;
    REQUIRE(ak_envelope_seal(KEY, &entry, &file) == AK_OK);
    fuzz_write_file(fuzz_seed_path(), file.data, file.size);
    ak_free(file.data);
}

static void write_seeds(void)
{
    uint32_t binary[] = {8, 0x07230203, 0x10500, 32, 1};
    ak_matrix_layout layout = record_with_matrices()->layout;
    write_seed((ak_cache_entry){.payload = {binary, sizeof binary}});
    write_seed(
        (ak_cache_entry){.payload = {binary, sizeof binary}, .note = {&layout, sizeof layout}});
    write_seed((ak_cache_entry){.build_failed = true, .payload = {"no", 2}});
}

/* ---- A driver that reads all that it is given ---- */

static void read_all(const void *data, size_t size_bytes)
{
    REQUIRE(size_bytes == 0 || fwrite(data, 1, size_bytes, fuzz_sink()) == size_bytes);
}

static VKAPI_ATTR VkResult VKAPI_CALL create_cache(VkDevice device,
                                                   const VkPipelineCacheCreateInfo *info,
                                                   const VkAllocationCallbacks *allocator,
                                                   VkPipelineCache *cache)
{
    (void)device, (void)allocator, (void)cache;
    read_all(info->pInitialData, info->initialDataSize);
    return VK_SUCCESS;
}

static VKAPI_ATTR VkResult VKAPI_CALL refuse_module(VkDevice device,
                                                    const VkShaderModuleCreateInfo *info,
                                                    const VkAllocationCallbacks *allocator,
                                                    VkShaderModule *module)
{
    (void)device, (void)allocator, (void)module;
    REQUIRE(info->codeSize > 0 && info->codeSize % 4 == 0 && (uintptr_t)info->pCode % 4 == 0);
    read_all(info->pCode, info->codeSize);
    return VK_ERROR_UNKNOWN;
}

static VKAPI_ATTR void VKAPI_CALL destroy_cache(VkDevice device, VkPipelineCache cache,
                                                const VkAllocationCallbacks *allocator)
{
    (void)device, (void)cache, (void)allocator;
}

static VKAPI_ATTR void VKAPI_CALL destroy_pipeline(VkDevice device, VkPipeline pipeline,
                                                   const VkAllocationCallbacks *allocator)
{
    (void)device, (void)pipeline, (void)allocator;
}

static void use_entry(const ak_cache_entry *entry)
{
    static ak_backend_device device = {.vk = {.CreatePipelineCache = create_cache,
                                              .CreateShaderModule = refuse_module,
                                              .DestroyPipelineCache = destroy_cache,
                                              .DestroyPipeline = destroy_pipeline}};
    ak_backend_program *program = NULL;
    REQUIRE(ak_vulkan_program_load(&device, &(ak_program_source){.name = "program"},
                                   &entry->payload, &program) != AK_OK);
    read_all(entry->note.data, entry->note.size);
    ak_matrix_layout layout;
    if (entry->note.size == sizeof layout) {
        const ak_device_facts *facts = &record_with_matrices()->facts;
        ak_matrix_use use;
        memcpy(&layout, entry->note.data, sizeof layout);
        (void)ak_matrix_choose_use(facts->matrix_shapes, facts->subgroup_size, &layout, 0, 0, &use);
    }
}

static void read_entry(const char *path, byte_span contents)
{
    char entry_path[AK_PATH_BYTES];
    const ak_logger silent = {0};
    ak_cache *cache = NULL;
    REQUIRE(ak_cache_files_path(fuzz_scratch_path(""), KEY, entry_path) == AK_OK);
    (void)remove(entry_path);
    REQUIRE(rename(path, entry_path) == 0);
    REQUIRE(ak_cache_create(fuzz_scratch_path(""), 1 << 20, &silent, &cache) == AK_OK);
    ak_cache_entry entry;
    ak_bytes file;
    if (ak_cache_load(cache, KEY, &entry, &file)) {
        REQUIRE(entry.payload.size + entry.note.size < contents.size_bytes);
        use_entry(&entry);
        ak_free(file.data);
    }
    ak_cache_destroy(cache);
}

static bool mutate_entry(fuzz_input *input)
{
    if (!fuzz_mutate_in_place(input) || input->size_bytes < CHECKSUM_END) {
        return false;
    }
    uint64_t checksum = XXH3_64bits(input->bytes + CHECKSUM_END, input->size_bytes - CHECKSUM_END);
    memcpy(input->bytes + CHECKSUM_START, &checksum, sizeof checksum);
    return true;
}

const fuzz_target cache_target = {"cache", write_seeds, read_entry, mutate_entry};
