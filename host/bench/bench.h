/* Checks and times cases on one device, beside their baselines and the device's ceilings. */
#ifndef HOST_BENCH_BENCH_H
#define HOST_BENCH_BENCH_H

#include "bench/ceilings.h"
#include "bench/startup.h"
#include "suite/runner.h"
#include "timing/baseline.h"

enum {
    SKIP_BASELINE = 1 << 0,
    SKIP_CEILINGS = 1 << 1,
    SKIP_STARTUP = 1 << 2
};

typedef struct bench_settings {
    run_settings run;
    const char *variant; /* NULL: the library's choice */
    int repeats;         /* 0: the default */
    unsigned skips;      /* SKIP_* */
} bench_settings;

typedef struct bench_row {
    const selected_case *which;
    test_case sized;
    outcome checked; /* a pass has a time */
    bool was_lost;   /* it took a worker down, which `check` might not do again */
    char variant[32], tunables[512], passed_over[512];
    double operation_count;
    uint64_t moved_bytes, essential_bytes, peak_bytes;
    size_t input_copies;
    timing time;
    host_timing host;
    bool clocks_were_steady;
    baseline_outcome plain;
    baseline_outcome peers[2]; /* the other rivals of somebody else's kernel */
} bench_row;

typedef struct device_bench {
    const fleet_device *on;
    ceiling_outcome ceilings[CEILING_COUNT]; /* by ak_ceiling_kind */
    const char *startup_case;                /* NULL when start-up was not measured */
    startup started;
    char startup_trouble[512];
    bench_row *rows; /* one for each case; the caller frees them */
    size_t row_count;
} device_bench;

/* With nothing measured yet. */
device_bench bench_list_rows(const fleet_device *on, const selection *chosen);

/* Opens and closes the device. A device that does not open gives an error in every row. */
device_bench bench_device(ak_context *context, fleet_device *on, const selection *chosen,
                          const bench_settings *settings);

/* The ceiling that allows the row the least speed, and the share of it that the row reaches. The
 * share is NaN when a ceiling that matters is not known. */
double bench_ceiling_share(const device_bench *bench, const bench_row *row, ak_ceiling_kind *bound);

/* EXIT_TOO_SLOW, or EXIT_NOTHING_RAN when it cannot be told, with the cause in failure_message().
 * A baseline that does not fit in memory is beaten by any margin. */
exit_status bench_gate(const device_bench *benches, size_t count, double min_speedup);

#endif
