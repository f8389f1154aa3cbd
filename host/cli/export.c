#include "report/export.h"
#include "cli/commands.h"

exit_status export_selection(const command_line *line, const selection *chosen)
{
    const char *stray = command_line_find(
        line,
        GROUP_DEVICE | GROUP_VARIANT | GROUP_JSON | GROUP_JUNIT | GROUP_HTML | GROUP_ISOLATION, "");
    if (stray) {
        return COMPLAIN(EXIT_BAD_INPUT, "--export runs nothing, so it cannot go with %s", stray);
    }
    export_request request = {line->export_dir, line->seed, line->full_size, progress_show};
    size_t count = 0;
    bool written = export_cases(chosen, &request, &count);
    progress_clear();
    if (!written) {
        return complain(EXIT_BAD_INPUT);
    }
    text out = {0};
    text_add(
        &out,
        "wrote %zu cases to %s and left out %zu; cases.json lists them, with options or reasons\n",
        count, line->export_dir, chosen->count - count);
    text_print(&out, stdout);
    return count ? EXIT_PASSED : EXIT_NOTHING_RAN;
}
