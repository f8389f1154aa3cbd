#include "timing/timing.h"

#include "operation/trial.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

enum {
    DEFAULT_REPEATS = 21,
    ENOUGH_REPEATS = 5, /* when calls are slow */
    MAX_CALLS_PER_SAMPLE = 2048,
    STEADY_SAMPLES = 5,
    HOST_SAMPLES = 33
};

static const double sample_ms = 5;
static const double race_seconds = 2;
static const double least_noise = 0.03;
static const double widest_spread = 0.25;

/* A GPU may need 0.7 s of unbroken work to leave its idle clocks. Once its best speed is known,
 * warming can stop as soon as it is near that again. */
static const double first_warm_seconds = 1;
static const double later_warm_seconds = 0.1;
static const double patience_seconds = 1;
static const double near_best = 1.15;
static const double steady_range = 1.04;

timing timing_none(void)
{
    return (timing){.ms = NAN, .spread = NAN, .min_ms = NAN, .max_ms = NAN};
}

static int compare_reals(const void *left, const void *right)
{
    double first = *(const double *)left;
    double second = *(const double *)right;
    return (first > second) - (first < second);
}

static double quantile(const double *sorted, size_t count, double share)
{
    double place = share * (double)(count - 1);
    double below = sorted[(size_t)floor(place)];
    return below + (sorted[(size_t)ceil(place)] - below) * (place - floor(place));
}

timing timing_of(double *samples_ms, size_t count)
{
    if (count == 0) {
        return timing_none();
    }
    qsort(samples_ms, count, sizeof *samples_ms, compare_reals);
    double median = quantile(samples_ms, count, 0.5);
    double range = quantile(samples_ms, count, 0.75) - quantile(samples_ms, count, 0.25);
    return (timing){.ms = median,
                    .spread = range / median,
                    .min_ms = samples_ms[0],
                    .max_ms = samples_ms[count - 1],
                    .sample_count = count};
}

bool spread_is_too_wide(double spread)
{
    return spread > widest_spread;
}

bool timing_is_slower(const timing *subject, const timing *other)
{
    double noise_ms = (subject->spread * subject->ms + other->spread * other->ms) / 2;
    return subject->ms - other->ms > fmax(noise_ms, least_noise * other->ms);
}

static ak_status record_ceiling(void *user, ak_stream *stream, size_t call)
{
    (void)call;
    return noting_failure(ak_ceiling_run(stream, user));
}

contender contender_of_ceiling(ak_ceiling *ceiling)
{
    return (contender){.record = record_ceiling, .user = ceiling};
}

static ak_stream_stats stats_of(const ak_stream *stream)
{
    ak_stream_stats stats = {.struct_size = sizeof stats};
    (void)ak_stream_get_stats(stream, &stats);
    return stats;
}

static ak_status run_calls(ak_stream *stream, contender *runner, size_t count, double *seconds)
{
    uint64_t before_ns = stats_of(stream).device_ns;
    double start = system_seconds();
    ak_status status = AK_OK;
    for (size_t call = 0; call < count && status == AK_OK; call++) {
        status = runner->record(runner->user, stream, runner->call_count++);
    }
    ak_status finished = ak_stream_finish(stream);
    double wall = system_seconds() - start;
    /* Submissions that overlap on the device would count twice, which the wall's time caps. */
    double device = (double)(stats_of(stream).device_ns - before_ns) * 1e-9;
    *seconds = device > 0 ? fmin(device, wall) : wall;
    return status != AK_OK ? status : noting_failure(finished);
}

/* Milliseconds a call; NaN once the contender has failed. */
static double take_sample(const stopwatch *watch, contender *runner)
{
    size_t count = runner->result.calls_per_sample;
    double seconds = NAN;
    if (runner->status != AK_OK) {
        return NAN;
    }
    if (runner->blamed) {
        task_enter(runner->blamed);
    }
    runner->status = runner->measure ? runner->measure(runner->user, count, &seconds)
                                     : run_calls(watch->on->stream, runner, count, &seconds);
    if (runner->blamed) {
        task_leave();
    }
    if (runner->status != AK_OK) {
        (void)snprintf(runner->message, sizeof runner->message, "%s: %s",
                       ak_status_name(runner->status), failure_message());
        return NAN;
    }
    return seconds * 1e3 / (double)count;
}

/* Takes a sample, and sizes the next one by it. */
static double calibrate(const stopwatch *watch, contender *runner)
{
    size_t *calls = &runner->result.calls_per_sample;
    *calls = *calls ? *calls : 1;
    double ms = take_sample(watch, runner);
    *calls = ms > 0 ? (size_t)fmin(ceil(sample_ms / ms), MAX_CALLS_PER_SAMPLE) : 1;
    return ms;
}

static bool is_steady(const double recent_ms[STEADY_SAMPLES], double best_ms)
{
    double least = INFINITY;
    double most = 0;
    for (size_t index = 0; index < STEADY_SAMPLES; index++) {
        least = fmin(least, recent_ms[index]);
        most = fmax(most, recent_ms[index]);
    }
    return most <= least * steady_range && least <= best_ms * near_best;
}

static bool warm_clocks(stopwatch *watch, contender *heater)
{
    double least_seconds = isinf(watch->best_heater_ms) ? first_warm_seconds : later_warm_seconds;
    double recent_ms[STEADY_SAMPLES] = {0};
    double start = system_seconds();
    for (size_t turn = 0; heater->status == AK_OK; turn++) {
        double ms = calibrate(watch, heater);
        recent_ms[turn % STEADY_SAMPLES] = ms;
        watch->best_heater_ms = fmin(watch->best_heater_ms, ms);
        double overtime = system_seconds() - start - least_seconds;
        if (overtime >= 0 && is_steady(recent_ms, watch->best_heater_ms)) {
            return true;
        }
        if (overtime >= patience_seconds) {
            break;
        }
    }
    return false;
}

static bool wants_another_round(const stopwatch *watch, size_t done, double seconds)
{
    if (watch->repeats) {
        return done < (size_t)watch->repeats;
    }
    size_t least = seconds < 5 * race_seconds ? ENOUGH_REPEATS : MIN_REPEATS;
    return done < least || (done < DEFAULT_REPEATS && seconds < race_seconds);
}

bool stopwatch_race(stopwatch *watch, contender *contenders, size_t count)
{
    contender heater = contender_of_ceiling(watch->heater);
    bool steady = !watch->heater || warm_clocks(watch, &heater);
    for (contender *runner = contenders; runner < contenders + count; runner++) {
        runner->result = timing_none();
        if (calibrate(watch, runner) < sample_ms) {
            (void)calibrate(watch, runner);
        }
    }
    double(*samples)[MAX_REPEATS] = allocate(count, sizeof *samples);
    double start = system_seconds();
    size_t rounds = 0;
    for (; wants_another_round(watch, rounds, system_seconds() - start); rounds++) {
        /* Light contenders alone would let the clocks fall again. */
        if (watch->heater) {
            (void)take_sample(watch, &heater);
        }
        /* Each round starts with another, so that none always follows the heater. */
        for (size_t turn = 0; turn < count; turn++) {
            size_t index = (turn + rounds) % count;
            samples[index][rounds] = take_sample(watch, &contenders[index]);
        }
    }
    for (size_t index = 0; index < count; index++) {
        contender *runner = &contenders[index];
        size_t calls = runner->result.calls_per_sample;
        runner->result = timing_of(samples[index], runner->status == AK_OK ? rounds : 0);
        runner->result.calls_per_sample = calls;
    }
    free(samples);
    return steady;
}

static double time_latency(const stopwatch *watch, contender *runner)
{
    double samples[HOST_SAMPLES];
    size_t count = 0;
    for (double total_ms = 0; count < HOST_SAMPLES && total_ms < 10 * sample_ms; count++) {
        double start = system_seconds();
        double device_seconds = 0;
        if (run_calls(watch->on->stream, runner, 1, &device_seconds) != AK_OK) {
            return NAN;
        }
        samples[count] = (system_seconds() - start) * 1e3;
        total_ms += samples[count];
    }
    return timing_of(samples, count).ms;
}

/* Records on a stream of its own, which is dropped with its calls. A call that has to submit is
 * not counted, and ends the series. */
static double time_recording(const stopwatch *watch, contender *runner)
{
    ak_stream_params params = {.struct_size = sizeof params, .slice_us = 500000};
    ak_stream *stream = NULL;
    double samples[HOST_SAMPLES];
    size_t count = 0;
    ak_status status = ak_stream_create(watch->on->device, &params, &stream);
    while (status == AK_OK && count < HOST_SAMPLES) {
        double start = system_seconds();
        status = runner->record(runner->user, stream, runner->call_count++);
        samples[count] = (system_seconds() - start) * 1e3;
        if (status != AK_OK || stats_of(stream).submission_count > 0) {
            break;
        }
        count++;
    }
    ak_stream_destroy(stream);
    return timing_of(samples, count).ms * 1e3;
}

host_timing stopwatch_time_host(const stopwatch *watch, contender *runner)
{
    host_timing result = {.latency_ms = time_latency(watch, runner)};
    result.record_us = time_recording(watch, runner);
    return result;
}

ak_status stopwatch_open(stopwatch *watch, const fleet_device *on, int repeats)
{
    *watch = (stopwatch){.on = on, .repeats = repeats, .best_heater_ms = INFINITY};
    if (device_is_software(&on->info)) {
        return AK_OK;
    }
    task building = task_named(0, on->info.id, NULL, "building the f32 ceiling");
    ak_status status = AK_ERROR_DEVICE_LOST;
    if (task_may_run(&building)) {
        task_enter(&building);
        status = noting_failure(ak_ceiling_create(on->device, AK_CEILING_F32, &watch->heater));
        task_leave();
    }
    if (status != AK_OK) {
        failure_set("cannot warm the clocks of %s: %s", on->info.id, failure_message());
    }
    return status;
}

void stopwatch_close(stopwatch *watch)
{
    ak_ceiling_destroy(watch->heater);
    watch->heater = NULL;
}
