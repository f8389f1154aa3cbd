#include "report/chart.h"

#include "report/bench.h"

#include <math.h>

enum {
    WIDTH = 960,
    LABEL_WIDTH = 250,
    BAR_WIDTH = 520,
    BAR_HEIGHT = 14,
    PAIR_HEIGHT = 42,
    PLOT_LEFT = 70,
    PLOT_TOP = 14,
    PLOT_WIDTH = 610,
    PLOT_HEIGHT = 340,
    CURVE_HEIGHT = 240,
    CURVE_COLOURS = 5,
    KEY_HEIGHT = 34 /* room for two lines */
};

static void open_figure(text *page, const char *heading, const char *caption, int height)
{
    text_add(page,
             "<h3>%s</h3>\n<p class=\"quiet\">%s</p>\n<div class=\"wide\">"
             "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n",
             heading, caption, WIDTH, height, heading);
}

static void add_label(text *page, double x, double y, const char *anchor, const char *words)
{
    text_add(page, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">", x, y, anchor);
    text_add_markup(page, words);
    text_add(page, "</text>\n");
}

/* Centred on `y`. The sizes that really ran get a line of their own. */
static void add_case_label(text *page, double x, double y, const char *anchor, const cJSON *item)
{
    text cut = {0};
    if (*json_text_at(item, "reduced_to")) {
        text_add(&cut, "cut to %s", json_text_at(item, "reduced_to"));
        add_label(page, x, y + 11, anchor, text_string(&cut));
    }
    add_label(page, x, cut.length ? y - 3 : y + 4, anchor, json_text_at(item, "name"));
    text_free(&cut);
}

/* `speedup` is NaN for the baseline's own bar. */
static void add_bar(text *bars, int top, const cJSON *timed, double longest_ms, double speedup)
{
    double ms = json_real_at(timed, "ms");
    double width = fmax(BAR_WIDTH * ms / longest_ms, 1);
    text label = {0};
    text_add(bars, "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"2\"/>\n",
             isnan(speedup) ? "plain" : "ours", LABEL_WIDTH, top, width, BAR_HEIGHT);
    text_add_figure(&label, ms);
    text_add(&label, "%s ms%s", report_doubt_of(timed),
             isnan(speedup) ? " baseline" : ", speed-up ");
    if (!isnan(speedup)) {
        text_add_figure(&label, speedup);
        text_add(&label, "x");
    }
    add_label(bars, LABEL_WIDTH + width + 6, top + BAR_HEIGHT - 3, "start", text_string(&label));
    text_free(&label);
}

void chart_add_speedups(text *page, const cJSON *report, const cJSON *device)
{
    text bars = {0};
    int top = 0;
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        double ms = json_real_at(item, "ms");
        double plain_ms = json_real_at(json_at(item, "baseline"), "ms");
        if (report_item_is_on(item, device) && ms > 0 && plain_ms > 0) {
            add_case_label(&bars, LABEL_WIDTH - 10, top + BAR_HEIGHT + 1, "end", item);
            add_bar(&bars, top, item, fmax(ms, plain_ms), plain_ms / ms);
            add_bar(&bars, top + BAR_HEIGHT + 2, json_at(item, "baseline"), fmax(ms, plain_ms),
                    NAN);
            top += PAIR_HEIGHT;
        }
    }
    if (top > 0) {
        open_figure(page, "Time against the baseline",
                    "Shorter is better. Each pair has its own scale.", top);
        text_add(page, "%s</svg></div>\n", text_string(&bars));
    }
    text_free(&bars);
}

/* Whole powers of ten. */
typedef struct axis {
    double low, high;
} axis;

typedef struct roofline {
    double gigabytes_per_second;
    double f32_gflops, matrix_gflops;
    axis across, up;
    int point_count;
} roofline;

static void widen(axis *range, double value)
{
    if (value > 0 && isfinite(value)) {
        range->low = fmin(range->low, floor(log10(value / 1.2)));
        range->high = fmax(range->high, ceil(log10(value * 1.2)));
    }
}

static double x_of(const roofline *plot, double intensity)
{
    return PLOT_LEFT + PLOT_WIDTH * (log10(intensity) - plot->across.low) /
                           (plot->across.high - plot->across.low);
}

static double y_of(const roofline *plot, double gflops)
{
    return PLOT_TOP +
           PLOT_HEIGHT * (plot->up.high - log10(gflops)) / (plot->up.high - plot->up.low);
}

static double intensity_of(const cJSON *item)
{
    return json_real_at(item, "operations") / json_real_at(item, "bytes");
}

static bool is_plotted(const cJSON *item, const cJSON *device)
{
    return report_item_is_on(item, device) && json_real_at(item, "tflops") > 0;
}

static roofline measure_roofline(const cJSON *report, const cJSON *device)
{
    const cJSON *ceilings = json_at(device, "ceilings");
    roofline plot = {.gigabytes_per_second =
                         json_real_at(json_at(ceilings, "bandwidth"), "gigabytes_per_second"),
                     .f32_gflops = 1e3 * json_real_at(json_at(ceilings, "f32"), "tflops"),
                     .matrix_gflops = 1e3 * json_real_at(json_at(ceilings, "matrix"), "tflops"),
                     .across = {INFINITY, -INFINITY},
                     .up = {INFINITY, -INFINITY}};
    const double roofs[] = {plot.f32_gflops, plot.matrix_gflops};
    for (size_t index = 0; index < COUNT_OF(roofs); index++) {
        widen(&plot.up, roofs[index]);
        widen(&plot.across, roofs[index] / plot.gigabytes_per_second);
    }
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        if (is_plotted(item, device)) {
            widen(&plot.across, intensity_of(item));
            widen(&plot.up, 1e3 * json_real_at(item, "tflops"));
            plot.point_count++;
        }
    }
    return plot;
}

static void add_grid(text *page, const roofline *plot)
{
    char number[32];
    for (int power = (int)plot->across.low; power <= (int)plot->across.high; power++) {
        double x = x_of(plot, pow(10, power));
        (void)snprintf(number, sizeof number, "%.10g", pow(10, power));
        text_add(page, "<path class=\"grid\" d=\"M%.1f %dv%d\"/>\n", x, PLOT_TOP, PLOT_HEIGHT);
        add_label(page, x, PLOT_TOP + PLOT_HEIGHT + 18, "middle", number);
    }
    for (int power = (int)plot->up.low; power <= (int)plot->up.high; power++) {
        double y = y_of(plot, pow(10, power));
        (void)snprintf(number, sizeof number, "%.10g", pow(10, power));
        text_add(page, "<path class=\"grid\" d=\"M%d %.1fh%d\"/>\n", PLOT_LEFT, y, PLOT_WIDTH);
        add_label(page, PLOT_LEFT - 8, y + 4, "end", number);
    }
    add_label(page, PLOT_LEFT + PLOT_WIDTH / 2.0, PLOT_TOP + PLOT_HEIGHT + 38, "middle",
              "operations a byte");
}

static void add_roof(text *page, const roofline *plot, const char *name, double gflops)
{
    if (!(gflops > 0)) {
        return;
    }
    double start =
        fmax(pow(10, plot->across.low), pow(10, plot->up.low) / plot->gigabytes_per_second);
    text_add(page, "<path class=\"roof\" d=\"M%.1f %.1fL%.1f %.1fH%d\"/>\n", x_of(plot, start),
             y_of(plot, start * plot->gigabytes_per_second),
             x_of(plot, gflops / plot->gigabytes_per_second), y_of(plot, gflops),
             PLOT_LEFT + PLOT_WIDTH);
    add_label(page, PLOT_LEFT + PLOT_WIDTH - 4, y_of(plot, gflops) - 5, "end", name);
}

static void add_point(text *page, double x, double y, int number, const cJSON *item)
{
    text name = {0};
    report_add_case_name(&name, item, "name");
    text_add(page, "<g><title>");
    text_add_markup(page, text_string(&name));
    text_free(&name);
    text_add(
        page,
        "</title><circle class=\"ours\" cx=\"%.1f\" cy=\"%.1f\" r=\"8\"/>"
        "<text class=\"on-point\" x=\"%.1f\" y=\"%.1f\" text-anchor=\"middle\">%d</text></g>\n",
        x, y, x, y + 4, number);
}

void chart_add_roofline(text *page, const cJSON *report, const cJSON *device)
{
    roofline plot = measure_roofline(report, device);
    if (!(plot.gigabytes_per_second > 0 && plot.f32_gflops > 0)) {
        return;
    }
    open_figure(
        page, "Roofline",
        "GFLOP/s against operations a byte. The slope is the memory's limit and the flat parts "
        "are the arithmetic's. Cases that only move memory are in the table.",
        PLOT_TOP + (int)fmax(PLOT_HEIGHT + 48, KEY_HEIGHT * (plot.point_count + 1)));
    add_grid(page, &plot);
    add_roof(page, &plot, "f32", plot.f32_gflops);
    add_roof(page, &plot, "matrix", plot.matrix_gflops);
    int number = 0;
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        if (is_plotted(item, device)) {
            double key_y = PLOT_TOP + KEY_HEIGHT * number++ + 8;
            add_point(page, x_of(&plot, intensity_of(item)),
                      y_of(&plot, 1e3 * json_real_at(item, "tflops")), number, item);
            add_point(page, PLOT_LEFT + PLOT_WIDTH + 30, key_y, number, item);
            add_case_label(page, PLOT_LEFT + PLOT_WIDTH + 44, key_y, "start", item);
        }
    }
    text_add(page, "</svg></div>\n");
}

typedef struct depth_plot {
    const cJSON *times;
    const char *phase;
    double most_depth, most_ms, step_ms;
} depth_plot;

static bool is_in(const depth_plot *plot, const cJSON *item, const char *type)
{
    return json_text_is(item, "phase", plot->phase) && json_real_at(item, "ms_per_token") > 0 &&
           (!type || json_text_is(item, "cache_type", type));
}

static double x_at_depth(const depth_plot *plot, const cJSON *item)
{
    return PLOT_LEFT + PLOT_WIDTH * json_real_at(item, "depth") / plot->most_depth;
}

static double y_at_ms(const depth_plot *plot, double ms)
{
    return PLOT_TOP + CURVE_HEIGHT * (1 - ms / plot->most_ms);
}

/* Returns whether it has any point. */
static bool add_curve(text *page, const depth_plot *plot, const char *type, int number,
                      bool is_ceiling)
{
    text points = {0};
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, plot->times)
    {
        double ms = json_real_at(item, is_ceiling ? "ceiling_ms_per_token" : "ms_per_token");
        if (is_in(plot, item, type) && ms > 0) {
            text_add(&points, "%.1f,%.1f ", x_at_depth(plot, item), y_at_ms(plot, ms));
        }
        if (is_in(plot, item, type) && !is_ceiling) {
            text_add(page, "<circle class=\"c%d dot\" cx=\"%.1f\" cy=\"%.1f\" r=\"4\"/>\n", number,
                     x_at_depth(plot, item), y_at_ms(plot, ms));
        }
    }
    bool has_points = points.length > 0;
    if (has_points) {
        text_add(page, "<polyline class=\"c%d curve%s\" points=\"%s\"/>\n", number,
                 is_ceiling ? " limit" : "", text_string(&points));
    }
    text_free(&points);
    return has_points;
}

static void add_depth_grid(text *page, const depth_plot *plot)
{
    char number[32];
    const cJSON *item = NULL;
    for (int line = 0; line <= (int)round(plot->most_ms / plot->step_ms); line++) {
        double y = y_at_ms(plot, line * plot->step_ms);
        (void)snprintf(number, sizeof number, "%.6g", line * plot->step_ms);
        text_add(page, "<path class=\"grid\" d=\"M%d %.1fh%d\"/>\n", PLOT_LEFT, y, PLOT_WIDTH);
        add_label(page, PLOT_LEFT - 8, y + 4, "end", number);
    }
    double labelled = 0;
    cJSON_ArrayForEach(item, plot->times)
    {
        if (is_in(plot, item, NULL) && json_real_at(item, "depth") > labelled) {
            labelled = json_real_at(item, "depth");
            (void)snprintf(number, sizeof number, "%.0f", labelled);
            add_label(page, x_at_depth(plot, item), PLOT_TOP + CURVE_HEIGHT + 18, "middle", number);
        }
    }
    add_label(page, PLOT_LEFT + PLOT_WIDTH / 2.0, PLOT_TOP + CURVE_HEIGHT + 38, "middle",
              "depth, in tokens");
}

void chart_add_depths(text *page, const cJSON *device, const char *phase, const char *heading)
{
    depth_plot plot = {.times = json_at(device, "times"), .phase = phase};
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, plot.times)
    {
        if (is_in(&plot, item, NULL)) {
            plot.most_depth = fmax(plot.most_depth, json_real_at(item, "depth"));
            plot.most_ms = fmax(plot.most_ms, fmax(json_real_at(item, "ms_per_token"),
                                                   json_real_at(item, "ceiling_ms_per_token")));
        }
    }
    if (plot.most_ms == 0) {
        return;
    }
    plot.step_ms = pow(10, floor(log10(plot.most_ms)));
    plot.step_ms /= plot.most_ms < 3 * plot.step_ms ? 2 : 1;
    plot.most_ms = plot.step_ms * ceil(plot.most_ms / plot.step_ms);
    open_figure(page, heading,
                "Attention's milliseconds for each token; lower is better. A dashed line is the "
                "least that the device's ceilings allow.",
                PLOT_TOP + CURVE_HEIGHT + 48);
    add_depth_grid(page, &plot);
    int number = 0;
    cJSON_ArrayForEach(item, json_at(device, "cache_types"))
    {
        const char *type = json_text_at(item, "type");
        int colour = number % CURVE_COLOURS;
        if (add_curve(page, &plot, type, colour, false)) {
            int y = PLOT_TOP + 8 + 22 * number++;
            (void)add_curve(page, &plot, type, colour, true);
            text_add(page, "<path class=\"c%d curve\" d=\"M%d %dh24\"/>\n", colour,
                     PLOT_LEFT + PLOT_WIDTH + 30, y);
            add_label(page, PLOT_LEFT + PLOT_WIDTH + 62, y + 4, "start", type);
        }
    }
    text_add(page, "</svg></div>\n");
}
