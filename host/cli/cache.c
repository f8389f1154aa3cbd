#include "cli/commands.h"

#include <string.h>

exit_status command_cache(const invocation *call)
{
    const char *action = call->line->operand_count ? call->line->operands[0] : "info";
    bool clears = strcmp(action, "clear") == 0;
    if (!clears && strcmp(action, "info") != 0) {
        return COMPLAIN(EXIT_BAD_INPUT, "cache takes info or clear, not \"%s\"", action);
    }
    ak_cache_info cache = {.struct_size = sizeof cache};
    ak_status status = clears ? ak_cache_clear(call->context) : AK_OK;
    THEN(status, ak_cache_get_info(call->context, &cache));
    if (noting_failure(status) != AK_OK) {
        return complain(exit_status_of(status));
    }
    text out = {0};
    if (cache.directory) {
        text_add(&out, "%s%s: %u entries, %.1f of %.0f MiB\n", clears ? "cleared " : "",
                 cache.directory, (unsigned)cache.entry_count, (double)cache.size_bytes / 0x1p20,
                 (double)cache.max_bytes / 0x1p20);
    } else {
        text_add(&out, "There is no disk cache; --cache-dir or ATTNKIT_CACHE_DIR names one.\n");
    }
    text_print(&out, call->prose);
    if (!call->line->json) {
        return EXIT_PASSED;
    }
    return write_plain_report(call, json_create_report("cache")) ? EXIT_PASSED
                                                                 : complain(EXIT_BAD_INPUT);
}
