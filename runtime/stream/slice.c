#include "stream/slice.h"

#include <math.h>

#include "base/arithmetic.h"

/* A wave may take this many slices before it is broken up, which leaves compute units idle. */
static const double wave_allowance = 8;

/* A launch that is an upper bound is cut by how long such launches have taken, but so that a slice
 * would last at most this many times its aim, and this long, if every group did all that it may. */
static const double most_hope = 8;
static const double longest_hopeful_ns = 400e6;

/* A program with less of a submission is not blamed for its slowness. */
static const double least_blamed_share = 1.0 / AK_SLICE_MAX_SHARES;

/* Generous costs of starting work, which say nothing about a kernel's speed. */
static const double submission_overhead_ns = 200e3;
static const double dispatch_overhead_ns = 20e3;

/* A submission that is shorter than this, both as expected and as measured, teaches nothing. */
static const double significant_ns = 1e6;

/* One submission can be held up by another process, or by a driver that compiles at first use. */
static const double max_slowdown = 16;

/* Of the first `count` groups of a launch. On a straight line their mean is the middle one's. */
static double leading_ns(const ak_launch *launch, uint32_t count)
{
    const uint32_t sloping = launch->group_count - launch->tail_groups;
    const uint32_t run = AK_MAX(launch->run_groups ? launch->run_groups : sloping, 1);
    const uint32_t on_line = AK_MIN(count, sloping), rest = on_line % run;
    const double rise = (launch->last_group_ns - launch->first_group_ns) / AK_MAX(run - 1, 1);
    return (on_line - rest) * (launch->first_group_ns + rise * (run - 1.0) / 2) +
           rest * (launch->first_group_ns + rise * (rest - 1.0) / 2) +
           (count - on_line) * launch->tail_group_ns;
}

static double sum_ns(const ak_slice_work *work, uint32_t count)
{
    return leading_ns(work->launch, work->first_group + count) -
           leading_ns(work->launch, work->first_group);
}

/* Less than a wave takes as long as a whole one. */
static double nominal_ns(const ak_slice_limits *limits, const ak_slice_work *work, uint32_t count)
{
    return sum_ns(work, count) * fmax(1, (double)limits->compute_units / AK_MAX(count, 1));
}

static double factor_of(const ak_slice_limits *limits, const ak_slice_work *work)
{
    const ak_slice_factors *factors = &work->factors;
    const double hope = fmin(most_hope, longest_hopeful_ns / limits->slice_ns);
    return work->launch->is_upper_bound
               ? fmin(factors->proven, fmax(factors->typical, factors->proven / hope))
               : factors->proven;
}

/* The most groups, from 1 to `most`, whose costs add up to no more than the budget. */
static uint32_t groups_within(const ak_slice_work *work, uint32_t most, double budget_ns)
{
    uint32_t least = 1;
    while (least < most) {
        const uint32_t count = most - (most - least) / 2;
        if (sum_ns(work, count) <= budget_ns)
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
    const double factor = factor_of(limits, work);
    if (ak_slice_is_full(limits, tally))
        return 0;
    if (tally->expected_ns + nominal_ns(limits, work, most) * factor <= limits->slice_ns)
        return most;
    if (tally->dispatch_count > 0)
        return 0;

    const uint32_t wave = AK_MAX(AK_MIN(limits->compute_units, most), 1);
    const uint32_t tolerable =
        groups_within(work, most, limits->slice_ns * wave_allowance / work->factors.proven);
    if (tolerable < wave)
        return tolerable;
    const uint32_t whole_waves = groups_within(work, most, limits->slice_ns / factor) / wave * wave;
    const uint32_t count = AK_MAX(whole_waves, wave);
    /* A remainder that would not fill the device comes along. */
    return remaining - count < wave && remaining <= tolerable ? remaining : count;
}

void ak_slice_add(const ak_slice_limits *limits, ak_slice_tally *tally, const ak_slice_work *work,
                  uint32_t group_count)
{
    const double added_ns = nominal_ns(limits, work, group_count);
    const double expected_ns = added_ns * factor_of(limits, work);
    tally->dispatch_count++;
    tally->expected_ns += expected_ns;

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
    share->expected_ns += expected_ns;
    share->is_upper_bound |= work->launch->is_upper_bound;
}

bool ak_slice_is_full(const ak_slice_limits *limits, const ak_slice_tally *tally)
{
    return tally->dispatch_count == AK_MAX_SUBMISSION_DISPATCHES ||
           tally->expected_ns >= limits->slice_ns;
}

/* The true factor lies between `at_least` and `at_most`. */
static double corrected(double factor, double at_least, double at_most)
{
    if (at_least > factor)
        return fmin(at_least, factor * max_slowdown);
    /* Too low a factor risks the watchdog, so it falls only part of the way. */
    return at_most < factor ? fmin(2 * at_most, (factor + at_most) / 2) : factor;
}

void ak_slice_correct(const ak_slice_tally *tally, const ak_slice_share *share, double measured_ns,
                      ak_slice_factors *factors)
{
    if (measured_ns <= 0 || fmax(measured_ns, tally->expected_ns) < significant_ns)
        return;
    /* At most it took all of the time, and at least its part of what no overhead explains. */
    const double part = share->expected_ns / tally->expected_ns;
    const double overhead_ns =
        submission_overhead_ns + dispatch_overhead_ns * tally->dispatch_count;
    const double at_least =
        part < least_blamed_share ? 0 : (measured_ns - overhead_ns) * part / share->nominal_ns;
    const double at_most = measured_ns / share->nominal_ns;
    factors->typical = corrected(factors->typical, at_least, at_most);
    factors->proven =
        corrected(factors->proven, at_least, share->is_upper_bound ? INFINITY : at_most);
}
