#include "backend/describe.h"

#include <string.h>

#include "base/status.h"
#include "base/text.h"

typedef struct chip {
    const char *architecture;
    uint32_t vendor_id; /* 0: any, as each of Apple's drivers gives another */
    const char *name;   /* a pattern, for a driver that gives no id or one that is not listed */
    uint16_t ids[3][2]; /* each one id, or the first and the last of several */
} chip;

/* The ids follow the PCI ID Repository, and the names are Mesa's. */
static const chip chips[] = {
    {"gfx1010", AK_VENDOR_AMD, "*navi10*", {{0x7310, 0x731f}}},
    {"gfx1012", AK_VENDOR_AMD, "*navi14*", {{0x7340, 0x734f}}},
    {"gfx1030", AK_VENDOR_AMD, "*navi21*", {{0x73a0, 0x73bf}}},
    {"gfx1031", AK_VENDOR_AMD, "*navi22*", {{0x73c0, 0x73df}}},
    {"gfx1032", AK_VENDOR_AMD, "*navi23*", {{0x73e0, 0x73ef}, {0x73ff}}},
    {"gfx1033", AK_VENDOR_AMD, "*vangogh*", {{0x1435}, {0x163f}}},
    {"gfx1034", AK_VENDOR_AMD, "*navi24*", {{0x7420, 0x743f}}},
    {"gfx1035", AK_VENDOR_AMD, "*rembrandt*", {{0x164d}, {0x1681}}},
    {"gfx1036", AK_VENDOR_AMD, "*raphael*", {{0x13c0}, {0x1506}, {0x164e}}},
    {"gfx1100", AK_VENDOR_AMD, "*navi31*", {{0x7440, 0x745f}}},
    {"gfx1101", AK_VENDOR_AMD, "*navi32*", {{0x7460, 0x747f}}},
    {"gfx1102", AK_VENDOR_AMD, "*navi33*", {{0x73f0}, {0x7480, 0x749f}}},
    {"gfx1103", AK_VENDOR_AMD, "*phoenix*", {{0x15bf}, {0x15c8}, {0x1900, 0x1901}}},
    {"gfx1150", AK_VENDOR_AMD, "*strix1*", {{0x150e}}},
    {"gfx1151", AK_VENDOR_AMD, "*strix_halo*", {{0x1586}}},
    {"gfx1152", AK_VENDOR_AMD, "*krackan1*", {{0x1114}}},
    {"gfx1200", AK_VENDOR_AMD, "*navi44*", {{0x7590}}},
    {"gfx1201", AK_VENDOR_AMD, "*navi48*", {{0x7550, 0x7551}}},
    {"xe-hpg", AK_VENDOR_INTEL, "*(DG2)*", {{0x5690, 0x56c2}}},
    {"xe-lpg+", AK_VENDOR_INTEL, "", {{0x7d51}, {0x7dd1}}},
    {"xe2", AK_VENDOR_INTEL, "*(BMG*", {{0x6420}, {0x64a0, 0x64b0}, {0xe202, 0xe223}}},
    {"xe3", AK_VENDOR_INTEL, "*(PTL*", {{0xb080, 0xb0b0}}},
    {"agx", 0, "Apple M*", {{0}}},
};

static bool has_id(const chip *row, uint32_t id)
{
    for (size_t i = 0; i < AK_COUNT(row->ids) && row->ids[i][0]; i++)
        if (id == row->ids[i][0] || (id > row->ids[i][0] && id <= row->ids[i][1]))
            return true;
    return false;
}

static const chip *find_chip(const ak_device_facts *facts)
{
    const chip *named = NULL;
    for (const chip *row = chips; row < chips + AK_COUNT(chips); row++) {
        if (row->vendor_id && row->vendor_id != facts->vendor_id)
            continue;
        if (has_id(row, facts->device_id))
            return row;
        if (row->name[0] && ak_text_matches(facts->name, row->name))
            named = row;
    }
    return named;
}

void ak_describe_architecture(ak_device_facts *facts)
{
    for (const char *word = facts->name; *word; word++) {
        const size_t digits =
            ak_text_starts_with(word, "gfx") ? strspn(word + 3, "0123456789abcdef") : 0;
        if (digits >= 3) {
            AK_DESCRIBE(facts->architecture, "gfx%.*s", (int)digits, word + 3);
            return;
        }
    }
    const chip *found = facts->kind == AK_DEVICE_SOFTWARE ? NULL : find_chip(facts);
    AK_DESCRIBE(facts->architecture, "%s", found ? found->architecture : "");
}

void ak_describe_location(ak_device_facts *facts, uint32_t domain, uint32_t bus, uint32_t device,
                          uint32_t function)
{
    AK_DESCRIBE(facts->location, "%04x:%02x:%02x.%x", domain, bus, device, function);
}
