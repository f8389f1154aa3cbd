#include "stream/slice.h"

#include "base/arithmetic.h"

/* A wave may take this many slices before it is broken up, which leaves compute units idle. */
static const double wave_allowance = 8;

static const double dominant_share = 0.8;

/* Generous costs of starting work, which say nothing about a kernel's speed. */
static const double submission_overhead_ns = 200e3;
static const double dispatch_overhead_ns = 20e3;

/* A submission that is shorter than this, both as expected and as measured, teaches nothing. */
static const double significant_ns = 1e6;

/* One submission can be held up by another process, or by a driver that compiles at first use. */
static const double max_slowdown = 16;

/* The mean of `count` groups, which on a straight line is the cost of the middle one. */
static double mean_group_ns(const ak_slice_work *work, uint32_t count)
{
    const ak_launch *launch = work->launch;
    if (launch->group_count < 2)
        return launch->first_group_ns;
    const double middle = work->first_group + (count - 1) / 2.0;
    return launch->first_group_ns +
           (launch->last_group_ns - launch->first_group_ns) * middle / (launch->group_count - 1);
}

/* Less than a wave takes as long as a whole one. */
static double nominal_ns(const ak_slice_limits *limits, const ak_slice_work *work, uint32_t count)
{
    return mean_group_ns(work, count) * AK_MAX(count, limits->compute_units);
}

/* The most groups, from 1 to `most`, whose costs add up to no more than the budget. */
static uint32_t groups_within(const ak_slice_work *work, uint32_t most, double budget_ns)
{
    uint32_t least = 1;
    while (least < most) {
        const uint32_t count = most - (most - least) / 2;
        if (mean_group_ns(work, count) * count * work->time_factor <= budget_ns)
            least = count;
        else
            most = count - 1;
    }
    return least;
}

uint32_t ak_slice_next(const ak_slice_limits *limits, const ak_slice_tally *tally,
                       const ak_slice_work *work)
{
    const uint32_t remaining = work->launch->group_count - work->first_group;
    const uint32_t most = AK_MIN(remaining, limits->max_group_count);
    if (ak_slice_is_full(limits, tally))
        return 0;
    if (tally->expected_ns + nominal_ns(limits, work, most) * work->time_factor <= limits->slice_ns)
        return most;
    if (tally->dispatch_count > 0)
        return 0;

    const uint32_t wave = AK_MAX(AK_MIN(limits->compute_units, most), 1);
    const uint32_t tolerable = groups_within(work, most, limits->slice_ns * wave_allowance);
    if (tolerable < wave)
        return tolerable;
    const uint32_t whole_waves = groups_within(work, most, limits->slice_ns) / wave * wave;
    const uint32_t count = AK_MAX(whole_waves, wave);
    /* A remainder that would not fill the device comes along. */
    return remaining - count < wave && remaining <= tolerable ? remaining : count;
}

void ak_slice_add(const ak_slice_limits *limits, ak_slice_tally *tally, const ak_slice_work *work,
                  uint32_t group_count)
{
    const double added_ns = nominal_ns(limits, work, group_count);
    tally->dispatch_count++;
    tally->expected_ns += added_ns * work->time_factor;

    uint32_t index = 0;
    while (index < tally->share_count && tally->shares[index].program != work->program)
        index++;
    if (index == AK_SLICE_MAX_SHARES)
        return;
    ak_slice_share *share = &tally->shares[index];
    if (index == tally->share_count) {
        tally->share_count++;
        *share = (ak_slice_share){.program = work->program};
    }
    share->nominal_ns += added_ns;
    share->expected_ns += added_ns * work->time_factor;
    share->is_upper_bound |= work->launch->is_upper_bound;
}

bool ak_slice_is_full(const ak_slice_limits *limits, const ak_slice_tally *tally)
{
    return tally->dispatch_count == AK_MAX_SUBMISSION_DISPATCHES ||
           tally->expected_ns >= limits->slice_ns;
}

const ak_slice_share *ak_slice_dominant(const ak_slice_tally *tally)
{
    for (uint32_t i = 0; i < tally->share_count; i++)
        if (tally->shares[i].expected_ns > dominant_share * tally->expected_ns)
            return &tally->shares[i];
    return NULL;
}

double ak_slice_correct(const ak_slice_tally *tally, const ak_slice_share *dominant,
                        double time_factor, double measured_ns)
{
    if (measured_ns <= 0 || AK_MAX(measured_ns, tally->expected_ns) < significant_ns)
        return time_factor;
    /* The true factor lies between these two, whatever the overhead really was. */
    const double factor_per_ns = dominant->expected_ns / tally->expected_ns / dominant->nominal_ns;
    const double overhead_ns =
        submission_overhead_ns + dispatch_overhead_ns * tally->dispatch_count;
    const double at_least = (measured_ns - overhead_ns) * factor_per_ns;
    const double at_most = measured_ns * factor_per_ns;

    if (at_least > time_factor)
        return AK_MIN(at_least, time_factor * max_slowdown);
    /* Too low a factor risks the watchdog, so it falls only part of the way. */
    if (at_most < time_factor && !dominant->is_upper_bound)
        return AK_MIN(2 * at_most, (time_factor + at_most) / 2);
    return time_factor;
}
