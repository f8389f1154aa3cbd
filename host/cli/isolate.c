#include "cli/commands.h"
#include "cli/devices_copy.h"
#include "isolation/worker.h"

bool isolate(const invocation *call, supervision *work)
{
    const command_line *line = call->line;
    if (line->in_process || worker_is_this_process()) {
        return true;
    }
    devices_copy_share(&work->book, call->context_params.devices_file);
    /* ggml may compile a shader for minutes on a software driver. */
    bool is_quick = line->kernel.spec && !glob_matches("ggml:*", line->kernel.spec);
    double usual_seconds = is_quick ? FOREIGN_TIMEOUT_SECONDS : DEFAULT_TIMEOUT_SECONDS;
    return supervise(work, line->arguments,
                     line->timeout_seconds > 0 ? line->timeout_seconds : usual_seconds);
}

exit_status open_kernel(const invocation *call, foreign *judge)
{
    exit_status status = foreign_open(judge, &call->line->kernel);
    if (status == EXIT_PASSED && call->line->require_gpu && !judge->facts.on_gpu) {
        failure_set("the kernel does not run on a GPU (--require-gpu)");
        return EXIT_NOTHING_RAN;
    }
    return status;
}

run_settings run_settings_of(const invocation *call)
{
    const command_line *line = call->line;
    bool does_the_work = line->in_process || worker_is_this_process();
    return (run_settings){.seed = line->seed,
                          .tunables = line->tunables,
                          .context_params = &call->context_params,
                          .progress = does_the_work && !line->verbose ? progress_show : NULL};
}

ak_cache_info describe_cache(const invocation *call, const supervision *work)
{
    ak_cache_info cache = {.struct_size = sizeof cache};
    if (noting_failure(ak_cache_get_info(call->context, &cache)) != AK_OK) {
        (void)complain(EXIT_PASSED);
    }
    cache.compiled += work->compiled;
    cache.hits += work->hits;
    return cache;
}
