/* A driver that the loader does not find, as Homebrew's MoltenVK. This machine's loader plays it.
 */
#include "backend/vulkan/objects.h"
#include "support/expect.h"

static bool has_loader, has_driver;

static VkResult VKAPI_CALL refuse(uint32_t *version)
{
    *version = 0;
    return VK_ERROR_INCOMPATIBLE_DRIVER;
}

static PFN_vkVoidFunction VKAPI_CALL empty_loader(VkInstance instance, const char *name)
{
    (void)instance;
    return strcmp(name, "vkEnumerateInstanceVersion") == 0 ? (PFN_vkVoidFunction)refuse : NULL;
}

static PFN_vkGetInstanceProcAddr find_library(bool is_driver)
{
    if (is_driver)
        return has_driver ? ak_vulkan_find_library(false) : NULL;
    return has_loader ? empty_loader : NULL;
}

static void a_driver_serves_where_the_loader_cannot(void **state)
{
    (void)state;
    static const ak_logger silent = {0};
    for (int loaders = 0; loaders < 2; loaders++) {
        ak_backend_instance *instance = NULL;
        has_loader = loaders;
        has_driver = false;
        expect_error(ak_vulkan_instance_create_from(&silent, find_library, &instance),
                     AK_ERROR_NO_DEVICE, has_loader ? "no compatible driver" : "is not installed");
        has_driver = true;
        expect_ok(ak_vulkan_instance_create_from(&silent, find_library, &instance));
        assert_true(instance->adapter_count > 0);
        ak_vulkan_instance_destroy(instance);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_driver_serves_where_the_loader_cannot)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
