#include "files/names.h"

#include "support/failure.h"

#include <ctype.h>
#include <string.h>

typedef enum slot_role {
    ROLE_EITHER,
    ROLE_INPUT,
    ROLE_OUTPUT
} slot_role;

/* clang-format off */
static const struct {
    const char *name;
    slot_role role;
    const char *others; /* each followed by a space */
} aliases[] = {
    {"q", ROLE_EITHER, "query queries query_states query_layer xq "},
    {"k", ROLE_EITHER, "key keys key_states key_layer xk k_cache key_cache "},
    {"v", ROLE_EITHER, "value values value_states value_layer xv v_cache value_cache "},
    {"mask", ROLE_EITHER, "attn_mask attention_mask bias attn_bias attention_bias "},
    {"kv_lens", ROLE_EITHER, "kv_len kv_lengths seq_lens seqlens seqlens_k seqused_k cache_seqlens "},
    {"cu_seqlens_q", ROLE_EITHER, "cu_seqlens cu_seq_q cum_seq_q "},
    {"cu_seqlens_k", ROLE_EITHER, "cu_seqlens_kv cu_seq_k cum_seq_k "},
    {"sinks", ROLE_EITHER, "sink s_aux "},
    {"alibi_slopes", ROLE_EITHER, "alibi slopes "},
    {"page_table", ROLE_EITHER, "block_table block_tables "},
    {"x", ROLE_EITHER, "input logits scores "},
    {"out", ROLE_EITHER, "o y output outputs result attn_out attn_output attention_output "},
    {"lse", ROLE_EITHER, "softmax_lse logsumexp log_sumexp "},
    {"hidden", ROLE_EITHER, "hidden_states "},
    {"targets", ROLE_EITHER, "target labels "},
    {"state", ROLE_INPUT, "initial_state "},
    {"norm", ROLE_INPUT, "initial_norm "},
    {"state", ROLE_OUTPUT, "final_state "},
    {"norm", ROLE_OUTPUT, "final_norm "},
};
/* clang-format on */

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

static bool means(const char *name, size_t length, const char *own_name, slot_role role)
{
    bool found = strlen(own_name) == length && memcmp(own_name, name, length) == 0;
    for (size_t index = 0; !found && index < COUNT_OF(aliases); index++) {
        found = strcmp(aliases[index].name, own_name) == 0 &&
                (aliases[index].role == ROLE_EITHER || aliases[index].role == role) &&
                lists(aliases[index].others, name, length);
    }
    return found;
}

static bool means_gradient(const char *name, const char *own_name, slot_role role)
{
    size_t length = strlen(name);
    for (size_t index = 0; own_name[0] == 'd' && index < COUNT_OF(gradient_forms); index++) {
        size_t before = strlen(gradient_forms[index].prefix);
        size_t after = strlen(gradient_forms[index].suffix);
        /* The gradient of an input is an output. */
        if (length > before + after && memcmp(name, gradient_forms[index].prefix, before) == 0 &&
            strcmp(name + length - after, gradient_forms[index].suffix) == 0 &&
            means(name + before, length - before - after, own_name + 1,
                  role == ROLE_INPUT ? ROLE_OUTPUT : ROLE_INPUT)) {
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
        slot_role role = is_output ? ROLE_OUTPUT : ROLE_INPUT;
        if (!(spec->flags & SLOT_OPAQUE) && (found < 0 || is_output == prefer_output) &&
            (means(name, strlen(name), spec->name, role) ||
             means_gradient(name, spec->name, role))) {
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
