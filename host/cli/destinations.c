/* The files that a command is told to write. */
#include "cli/commands.h"

#include <string.h>

/* Neither need exist yet. */
static bool are_one_file(const char *first, const char *second)
{
    text folders[2] = {0};
    bool named_alike = strcmp(path_split(first, &folders[0]), path_split(second, &folders[1])) == 0;
    bool same = system_same_file(first, second) ||
                (named_alike && system_same_file(folders[0].bytes, folders[1].bytes));
    text_free(&folders[0]);
    text_free(&folders[1]);
    return same;
}

/* Commands look after their own operands. */
static bool spares_inputs(const command_line *line, const char *path)
{
    const char *const inputs[][2] = {{"--devices", line->devices_file}, {"--shard", line->shard}};
    for (size_t index = 0; index < COUNT_OF(inputs); index++) {
        if (inputs[index][1] && system_same_file(inputs[index][1], path)) {
            return FAIL("writing %s would replace the file of %s", path, inputs[index][0]);
        }
    }
    const char *config = line->fit.model.config;
    return !config || !model_is_read_from(config, path) ||
           FAIL("writing %s would replace the model's file", path);
}

bool check_destinations(const command_line *line, unsigned groups, FILE **prose)
{
    const char *paths[] = {line->json, line->junit, line->html, line->out};
    *prose = stdout;
    for (size_t index = 0; index < COUNT_OF(paths); index++) {
        const char *path = paths[index];
        if (!path) {
            continue;
        }
        for (size_t earlier = 0; earlier < index; earlier++) {
            if (paths[earlier] && are_one_file(paths[earlier], path)) {
                return FAIL("two outputs cannot both go to %s", path);
            }
        }
        bool is_added_to = path == line->out && (groups & GROUP_TUNE);
        if (!(is_added_to || spares_inputs(line, path)) || !system_can_write(path)) {
            return false;
        }
        *prose = strcmp(path, "-") == 0 ? stderr : *prose;
    }
    return true;
}

bool write_plain_report(const invocation *call, cJSON *report)
{
    ak_cache_info cache = describe_cache(call, &(supervision){0});
    json_add_cache(report, &cache);
    if (!json_at(report, "cases")) {
        cJSON_AddArrayToObject(report, "cases");
    }
    return json_write_report(report, call->line->json);
}
