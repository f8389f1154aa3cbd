/* Preloaded, this stands in for Linux's i915 driver, as far as Mesa's ANV needs it to describe a
 * GPU and to compile for it. Nothing is executed. $INTEL_GPU_ID is the PCI id, in hexadecimal. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <i915_drm.h>
#include <xf86drm.h>

enum {
    SLICES = 2,
    SUBSLICES = 4, /* in a slice */
    UNITS = 8      /* in a subslice */
};

static uint16_t pci_id(void)
{
    const char *text = getenv("INTEL_GPU_ID");
    return text ? (uint16_t)strtoul(text, NULL, 16) : 0;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device)
{
    /* Each mapping of this node is fresh memory, which serves for the GPU's buffers. */
    static char node[] = "/dev/zero";
    static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = node};
    static drmPciBusInfo bus = {.dev = 2};
    static drmPciDeviceInfo ids = {.vendor_id = 0x8086};
    static drmDevice only = {.nodes = nodes,
                             .available_nodes = 1 << DRM_NODE_RENDER,
                             .bustype = DRM_BUS_PCI,
                             .businfo.pci = &bus,
                             .deviceinfo.pci = &ids};
    (void)fd, (void)flags;
    ids.device_id = pci_id();
    *device = &only;
    return 0;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int max_devices)
{
    if (devices && max_devices > 0)
        (void)drmGetDevice2(-1, flags, devices);
    return 1;
}

void drmFreeDevice(drmDevicePtr *device)
{
    (void)device;
}

void drmFreeDevices(drmDevicePtr devices[], int count)
{
    (void)devices, (void)count;
}

/* It is asked twice: for the lengths, and then for the texts. */
static void tell_version(struct drm_version *version)
{
    static const char name[] = "i915";
    char *const texts[] = {version->name, version->date, version->desc};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (texts[i])
            memcpy(texts[i], name, sizeof name);
    version->name_len = version->date_len = version->desc_len = strlen(name);
}

static int parameter(int name)
{
    switch (name) {
    case I915_PARAM_CHIPSET_ID:
        return pci_id();
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
        return 19200000;
    case I915_PARAM_MMAP_GTT_VERSION:
        return 4;
    case I915_PARAM_REVISION:
        return 8;
    default:
        return 1; /* it has the feature */
    }
}

/* An item without room asks for the length. */
static void answer(struct drm_i915_query_item *item, const void *data, size_t size_bytes)
{
    if (item->length)
        memcpy((void *)(uintptr_t)item->data_ptr, data, size_bytes); /* NOLINT(*-int-to-ptr) */
    item->length = (int32_t)size_bytes;
}

static void answer_query(struct drm_i915_query_item *item)
{
    union {
        struct drm_i915_query_topology_info topology;
        struct drm_i915_query_engine_info engines;
        struct drm_i915_query_memory_regions memory;
        uint8_t bytes[512];
    } reply;
    memset(&reply, 0, sizeof reply);
    switch (item->query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
        reply.topology = (struct drm_i915_query_topology_info){.max_slices = 1,
                                                               .max_subslices = SLICES * SUBSLICES,
                                                               .max_eus_per_subslice = UNITS,
                                                               .subslice_offset = 1,
                                                               .subslice_stride = 1,
                                                               .eu_offset = 2,
                                                               .eu_stride = 1};
        memset(reply.bytes + sizeof reply.topology, 0xff, 2 + SLICES * SUBSLICES);
        reply.bytes[sizeof reply.topology] = 1;
        break;
    case DRM_I915_QUERY_ENGINE_INFO:
        reply.engines.num_engines = 1; /* a render engine is all zeros */
        break;
    case DRM_I915_QUERY_MEMORY_REGIONS:
        reply.memory.num_regions = 1;
        reply.memory.regions[0].probed_size = reply.memory.regions[0].unallocated_size = 16ull
                                                                                         << 30;
        break;
    default:
        item->length = -EINVAL;
        return;
    }
    answer(item, &reply, sizeof reply);
}

static void serve(unsigned number, void *argument)
{
    static _Atomic uint32_t handle_count;
    switch (number) {
    case _IOC_NR(DRM_IOCTL_VERSION):
        tell_version(argument);
        break;
    case _IOC_NR(DRM_IOCTL_GET_CAP):
        ((struct drm_get_cap *)argument)->value = 1;
        break;
    case _IOC_NR(DRM_IOCTL_I915_GETPARAM):
        *((drm_i915_getparam_t *)argument)->value =
            parameter(((drm_i915_getparam_t *)argument)->param);
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM): /* the size of the address space */
        ((struct drm_i915_gem_context_param *)argument)->value = 1ull << 48;
        break;
    case _IOC_NR(DRM_IOCTL_I915_QUERY): /* NOLINTNEXTLINE(*-int-to-ptr) */
        answer_query((void *)(uintptr_t)((struct drm_i915_query *)argument)->items_ptr);
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE):
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE_EXT): /* which starts like the other */
        ((struct drm_i915_gem_create *)argument)->handle = ++handle_count;
        break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_CREATE):
    case _IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE): /* these start with the handle */
        *(uint32_t *)argument = ++handle_count;
        break;
    default:
        break;
    }
}

int ioctl(int file, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE)
        return (int)syscall(SYS_ioctl, file, request, argument);
    serve(_IOC_NR(request), argument);
    return 0;
}
