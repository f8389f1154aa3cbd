/* Facts of OpenCL devices that are not here, from simulated answers of their drivers. */
#include <string.h>

#include "backend/opencl/objects.h"
#include "plan/wmma.h"
#include "support/expect.h"

typedef struct answer {
    cl_uint query;
    const void *value;
    size_t size_bytes;
} answer;

#define WORDS(query, text)        \
    {                             \
        query, text, sizeof(text) \
    }
#define NUMBER(query, number)                            \
    {                                                    \
        query, &(const cl_uint){number}, sizeof(cl_uint) \
    }
#define END        \
    {              \
        0, NULL, 0 \
    }

static const answer any_gpu[] = {
    {CL_DEVICE_TYPE, &(const cl_device_type){CL_DEVICE_TYPE_GPU}, sizeof(cl_device_type)},
    WORDS(CL_DEVICE_VERSION, "OpenCL 3.0"),
    NUMBER(CL_DEVICE_AVAILABLE, 1),
    NUMBER(CL_DEVICE_COMPILER_AVAILABLE, 1),
    NUMBER(CL_DEVICE_ENDIAN_LITTLE, 1),
    END};

static const answer *overrides;

static cl_int reply(cl_uint query, size_t capacity, void *value, size_t *size_bytes)
{
    const answer *found = overrides;
    while (found->query && found->query != query)
        found++;
    if (!found->query)
        for (found = any_gpu; found->query && found->query != query;)
            found++;
    if (!found->query || (value && capacity < found->size_bytes))
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, found->value, found->size_bytes);
    if (size_bytes)
        *size_bytes = found->size_bytes;
    return CL_SUCCESS;
}

static cl_int CL_API_CALL device_info(cl_device_id device, cl_uint query, size_t capacity,
                                      void *value, size_t *size_bytes)
{
    (void)device;
    return reply(query, capacity, value, size_bytes);
}

static cl_int CL_API_CALL platform_info(cl_platform_id platform, cl_uint query, size_t capacity,
                                        void *value, size_t *size_bytes)
{
    (void)platform;
    return reply(query, capacity, value, size_bytes);
}

static ak_opencl_adapter describe_adapter(const answer *answers)
{
    const ak_opencl_functions cl = {.clGetDeviceInfo = device_info,
                                    .clGetPlatformInfo = platform_info};
    ak_opencl_adapter adapter = {0};
    overrides = answers;
    expect_ok(ak_opencl_describe(&cl, &adapter));
    return adapter;
}

static ak_device_facts describe(const answer *answers)
{
    return describe_adapter(answers).facts;
}

static void rocm_counts_pairs_on_rdna(void **state)
{
    (void)state;
    const unsigned char topology[24] = {1, [21] = 0xc5};
    const ak_device_facts facts = describe(
        (const answer[]){WORDS(CL_PLATFORM_NAME, "AMD Accelerated Parallel Processing"),
                         WORDS(CL_DEVICE_NAME, "gfx1151"),
                         WORDS(CL_DEVICE_EXTENSIONS, "cl_khr_fp16 cl_amd_device_attribute_query"),
                         NUMBER(CL_DEVICE_MAX_COMPUTE_UNITS, 20),
                         NUMBER(CL_DEVICE_HOST_UNIFIED_MEMORY, 1),
                         NUMBER(CL_DEVICE_WAVEFRONT_WIDTH_AMD, 32),
                         {CL_DEVICE_TOPOLOGY_AMD, topology, sizeof topology},
                         END});
    assert_string_equal(facts.architecture, "gfx1151");
    assert_true(facts.amdgcn_builtins);
    assert_int_equal(facts.compute_units, 40);
    assert_int_equal(facts.subgroup_size, 32);
    assert_int_equal(facts.kind, AK_DEVICE_INTEGRATED);
    assert_string_equal(facts.location, "0000:c5:00.0");
    assert_string_equal(facts.unusable_reason, "");
}

static void rocm_counts_single_units_on_cdna(void **state)
{
    (void)state;
    const ak_device_facts facts =
        describe((const answer[]){WORDS(CL_PLATFORM_NAME, "AMD Accelerated Parallel Processing"),
                                  WORDS(CL_DEVICE_NAME, "gfx90a:sramecc+:xnack-"),
                                  NUMBER(CL_DEVICE_MAX_COMPUTE_UNITS, 104), END});
    assert_string_equal(facts.architecture, "gfx90a");
    assert_int_equal(facts.compute_units, 104);
}

static void rusticl_has_the_architecture_without_the_builtins(void **state)
{
    (void)state;
    const cl_uint pci[] = {0, 0xc5, 0, 0};
    const ak_device_facts facts = describe((const answer[]){
        WORDS(CL_PLATFORM_NAME, "rusticl"),
        WORDS(CL_DEVICE_NAME, "AMD Radeon Graphics (radeonsi, gfx1151, LLVM 19.1.7)"),
        WORDS(CL_DEVICE_EXTENSIONS, "cl_khr_pci_bus_info"),
        NUMBER(CL_DEVICE_MAX_COMPUTE_UNITS, 40),
        {CL_DEVICE_PCI_BUS_INFO_KHR, pci, sizeof pci},
        END});
    assert_string_equal(facts.architecture, "gfx1151");
    assert_false(facts.amdgcn_builtins);
    assert_int_equal(facts.compute_units, 40);
    assert_int_equal(facts.subgroup_size, 0);
    assert_string_equal(facts.location, "0000:c5:00.0");
}

static void nvidia_packs_device_and_function_into_a_slot(void **state)
{
    (void)state;
    const cl_uint bus_query = 0x4008, slot_query = 0x4009, domain_query = 0x400a;
    const ak_device_facts facts = describe((const answer[]){
        WORDS(CL_DEVICE_NAME, "NVIDIA H200"),
        WORDS(CL_DEVICE_EXTENSIONS, "cl_nv_device_attribute_query"), NUMBER(bus_query, 0x1b),
        NUMBER(slot_query, 2 << 3 | 1), NUMBER(domain_query, 3), END});
    assert_string_equal(facts.location, "0003:1b:02.1");
    assert_string_equal(facts.architecture, "");
    assert_int_equal(facts.kind, AK_DEVICE_DISCRETE);
}

static void every_rdna3_chip_has_wmma_and_rdna2_has_pairs(void **state)
{
    (void)state;
    static const struct {
        char name[8];
        bool has_wmma, has_pairs;
    } chips[] = {{"gfx1100", true, true},  {"gfx1152", true, true},  {"gfx1153", true, true},
                 {"gfx1201", false, true}, {"gfx1030", false, true}, {"gfx1010", false, false}};
    for (size_t i = 0; i < AK_COUNT(chips); i++) {
        const ak_device_facts facts = describe((const answer[]){
            WORDS(CL_PLATFORM_NAME, "AMD Accelerated Parallel Processing"),
            WORDS(CL_DEVICE_NAME, chips[i].name), NUMBER(CL_DEVICE_WAVEFRONT_WIDTH_AMD, 32), END});
        assert_int_equal(ak_wmma_check_device(&facts) == AK_OK, chips[i].has_wmma);
        assert_int_equal(facts.multiplies_pairs, chips[i].has_pairs);
    }
}

static void intel_is_known_by_its_id_and_counted_in_cores(void **state)
{
    (void)state;
    const cl_uint id_query = 0x4251, core_units_query = 0x4254;
    const ak_device_facts facts = describe((const answer[]){
        WORDS(CL_DEVICE_NAME, "Intel(R) Arc(TM) Graphics"), NUMBER(CL_DEVICE_VENDOR_ID, 0x8086),
        WORDS(CL_DEVICE_EXTENSIONS, "cl_intel_device_attribute_query"), NUMBER(id_query, 0x64a0),
        NUMBER(CL_DEVICE_MAX_COMPUTE_UNITS, 64), NUMBER(core_units_query, 8), END});
    assert_string_equal(facts.architecture, "xe2");
    assert_int_equal(facts.compute_units, 8);
}

static cl_int CL_API_CALL profiling_info(cl_event event, cl_profiling_info query, size_t capacity,
                                         void *value, size_t *size_bytes)
{
    (void)event;
    return reply(query, capacity, value, size_bytes);
}

static uint64_t time_of_24000_ticks(const answer *answers)
{
    const ak_opencl_functions cl = {.clGetEventProfilingInfo = profiling_info};
    const ak_backend_device device = {.cl = &cl, .adapter = describe_adapter(answers)};
    const cl_ulong start = 1000, end = 25000;
    const answer times[] = {{CL_PROFILING_COMMAND_START, &start, sizeof start},
                            {CL_PROFILING_COMMAND_END, &end, sizeof end},
                            END};
    overrides = times;
    return ak_opencl_event_ns(&device, NULL);
}

static void apples_runtime_counts_ticks_on_its_own_chips(void **state)
{
    (void)state;
    const answer apple[] = {WORDS(CL_PLATFORM_NAME, "Apple"), WORDS(CL_DEVICE_NAME, "Apple M2"),
                            END};
    const answer mesa[] = {WORDS(CL_PLATFORM_NAME, "rusticl"), WORDS(CL_DEVICE_NAME, "Apple M2"),
                           END};
    const answer radeon[] = {WORDS(CL_PLATFORM_NAME, "Apple"),
                             WORDS(CL_DEVICE_NAME, "AMD Radeon Pro 5500M"), END};
    assert_in_range(time_of_24000_ticks(apple), 999999, 1000000);
    assert_int_equal(time_of_24000_ticks(mesa), 24000);
    assert_int_equal(time_of_24000_ticks(radeon), 24000);
}

static void oclgrind_is_software(void **state)
{
    (void)state;
    assert_int_equal(describe((const answer[]){WORDS(CL_PLATFORM_NAME, "Oclgrind"), END}).kind,
                     AK_DEVICE_SOFTWARE);
}

static void an_unusable_device_says_why(void **state)
{
    (void)state;
    ak_device_facts facts =
        describe((const answer[]){WORDS(CL_DEVICE_VERSION, "OpenCL 1.1 Mesa"), END});
    assert_string_equal(facts.unusable_reason, "the driver is older than OpenCL 1.2");
    facts = describe((const answer[]){WORDS(CL_DEVICE_VERSION, "OpenCL 1.2"),
                                      NUMBER(CL_DEVICE_COMPILER_AVAILABLE, 0), END});
    assert_string_equal(facts.unusable_reason, "the driver has no compiler");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rocm_counts_pairs_on_rdna),
        cmocka_unit_test(rocm_counts_single_units_on_cdna),
        cmocka_unit_test(rusticl_has_the_architecture_without_the_builtins),
        cmocka_unit_test(nvidia_packs_device_and_function_into_a_slot),
        cmocka_unit_test(every_rdna3_chip_has_wmma_and_rdna2_has_pairs),
        cmocka_unit_test(intel_is_known_by_its_id_and_counted_in_cores),
        cmocka_unit_test(apples_runtime_counts_ticks_on_its_own_chips),
        cmocka_unit_test(oclgrind_is_software),
        cmocka_unit_test(an_unusable_device_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
