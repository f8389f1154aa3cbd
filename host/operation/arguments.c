#include "operation/arguments.h"

#include <string.h>

enum {
    OPTION_COUNT = 10
};

typedef struct spelling {
    struct {
        const char *name;
        bool set;
        char value[32];
    } options[OPTION_COUNT];
    int count;
} spelling;

const char *layout_name(axis_layout layout)
{
    static const char *const names[] = {
        [LAYOUT_BHSD] = "bhsd", [LAYOUT_BSHD] = "bshd", [LAYOUT_THD] = "thd"};
    return names[layout];
}

/* Returns where the value goes. */
static char *spell(spelling *words, const char *name, bool set)
{
    words->options[words->count].name = name;
    words->options[words->count].set = set;
    return words->options[words->count++].value;
}

#define SPELL(name, set, ...) \
    (void)snprintf(spell(&words, name, set), sizeof words.options->value, __VA_ARGS__)

static spelling spell_all(const problem_options *from)
{
    spelling words = {0};
    int left = from->window_left.set ? from->window_left.value : -1;
    int right = from->window_right.set ? from->window_right.value : -1;
    SPELL("--layout", from->layout_given || from->layout != LAYOUT_BHSD, " %s",
          layout_name(from->layout));
    SPELL("--out-layout", from->out_layout.set, " %s",
          layout_name((axis_layout)from->out_layout.value));
    (void)spell(&words, "--causal", from->causal);
    SPELL("--offset", from->offset.set, " %d", from->offset.value);
    SPELL("--window", left >= 0 || right >= 0, " %d,%d", left, right);
    SPELL("--scale", from->scale.set, " %.9g", from->scale.value);
    SPELL("--softcap", from->softcap > 0, " %.9g", from->softcap);
    SPELL("--shift", from->shift.set, " %.9g", from->shift.value);
    SPELL("--dtype", from->working_type, " %s",
          element_type_of(from->working_type ? from->working_type : AK_F32)->name);
    (void)spell(&words, "--rounded-scores", from->rounded_scores);
    return words;
}

void options_add_arguments(text *out, const problem_options *before, const problem_options *after)
{
    spelling old = spell_all(before);
    spelling now = spell_all(after);
    for (int index = 0; index < now.count; index++) {
        if (now.options[index].set &&
            (!old.options[index].set ||
             strcmp(old.options[index].value, now.options[index].value) != 0)) {
            text_add(out, "%s%s%s", out->length ? " " : "", now.options[index].name,
                     now.options[index].value);
        }
    }
}

void options_add_dropped(text *out, const problem_options *before, const problem_options *after)
{
    spelling old = spell_all(before);
    spelling now = spell_all(after);
    for (int index = 0; index < now.count; index++) {
        if (old.options[index].set && !now.options[index].set) {
            text_add(out, "%s%s", out->length ? " " : "", now.options[index].name);
        }
    }
}
