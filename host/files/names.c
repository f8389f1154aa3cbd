#include "files/names.h"

#include "support/failure.h"

#include <ctype.h>
#include <string.h>

/* What may surround a tensor's name to make its gradient's. */
static const struct {
    const char *prefix, *suffix;
} gradient_forms[] = {{"d", ""}, {"d_", ""}, {"grad_", ""}, {"", "_grad"}, {"", ".grad"}};

enum {
    NAME_BYTES = 256
};

static bool lists(const char *words, const char *name, size_t length)
{
    for (const char *word = words; *word; word += strcspn(word, " ") + 1) {
        if (strcspn(word, " ") == length && memcmp(word, name, length) == 0) {
            return true;
        }
    }
    return false;
}

/* Whether `name` stands for the tensor `own_name`, as an output or as an input. */
static bool means(const operation *kind, const char *name, size_t length, const char *own_name,
                  bool is_output)
{
    bool found = strlen(own_name) == length && memcmp(own_name, name, length) == 0;
    for (const slot_spec *spec = kind->slots; !found && spec < kind->slots + kind->slot_count;
         spec++) {
        found = spec->aliases && strcmp(spec->name, own_name) == 0 &&
                ((spec->flags & SLOT_OUTPUT) != 0) == is_output &&
                lists(spec->aliases, name, length);
    }
    return found;
}

static bool means_gradient(const operation *kind, const char *name, const char *own_name,
                           bool is_output)
{
    size_t length = strlen(name);
    for (size_t index = 0; own_name[0] == 'd' && index < COUNT_OF(gradient_forms); index++) {
        size_t before = strlen(gradient_forms[index].prefix);
        size_t after = strlen(gradient_forms[index].suffix);
        /* The gradient of an input is an output. */
        if (length > before + after && memcmp(name, gradient_forms[index].prefix, before) == 0 &&
            strcmp(name + length - after, gradient_forms[index].suffix) == 0 &&
            means(kind, name + before, length - before - after, own_name + 1, !is_output)) {
            return true;
        }
    }
    return false;
}

static int find_slot(const operation *kind, const char *name, bool prefer_output)
{
    int found = -1;
    for (int slot = 0; slot < kind->slot_count; slot++) {
        const slot_spec *spec = &kind->slots[slot];
        bool is_output = spec->flags & SLOT_OUTPUT;
        if (!(spec->flags & SLOT_OPAQUE) && (found < 0 || is_output == prefer_output) &&
            (means(kind, name, strlen(name), spec->name, is_output) ||
             means_gradient(kind, name, spec->name, is_output))) {
            found = slot;
        }
    }
    return found;
}

int slot_for_name(const operation *kind, const char *name, bool prefer_output)
{
    char lower[NAME_BYTES] = "";
    if (strlen(name) >= sizeof lower) {
        return -1;
    }
    for (size_t index = 0; name[index]; index++) {
        lower[index] = (char)tolower((unsigned char)name[index]);
    }
    const char *rest = lower;
    int slot = find_slot(kind, rest, prefer_output);
    while (slot < 0 && strpbrk(rest, "./")) {
        rest += strcspn(rest, "./") + 1;
        /* In "o_proj.bias", the last part does not mean a mask. */
        slot = strcmp(rest, "bias") == 0 ? -1 : find_slot(kind, rest, prefer_output);
    }
    return slot;
}
