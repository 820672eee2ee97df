// The log as a picture. Each series has a row: its progress on the left, and its roofline on the right.
#include "tilecc/log/log.h"

#include <math.h>
#include <string.h>

enum {
    PLOT_WIDTH = 400,
    PLOT_HEIGHT = 240,
    MARGIN = 70,
    ROW_HEIGHT = 360,
    LEGEND_HEIGHT = 30,
    MOST_TICKS = 6
};
enum { WIDTH = 2 * PLOT_WIDTH + 3 * MARGIN };

typedef VEC(const cJSON *) Series;

typedef struct Axis {
    double low, high;
    bool is_logarithmic;
    const char *label;
} Axis;

typedef struct Plot {
    Text *text;
    double left, top;
    Axis x, y;
} Plot;

static const char *const VERDICTS[] = {"keep", "inconclusive", "revert"};
static const char *const COLOURS[] = {"#1a7f37", "#8c8c8c", "#cf222e"};

static const char *colour_of(const cJSON *experiment) {
    int i = 0;
    while (i + 1 < COUNT_OF(VERDICTS) && strcmp(string_in(experiment, "verdict"), VERDICTS[i]) != 0) i++;
    return COLOURS[i];
}

static const char *escaped(Context *context, const char *string) {
    Text text = {.context = context};
    for (; *string; string++)
        if (strchr("<>&\"", *string))
            text_printf(&text, "&#%d;", *string);
        else
            text_append(&text, (uint8_t)*string < ' ' ? " " : string, 1);
    return text_string(&text);
}

static double fraction(const Axis *axis, double value) {
    double part = axis->is_logarithmic ? log(value / axis->low) / log(axis->high / axis->low)
                                       : (value - axis->low) / (axis->high - axis->low);
    return fmin(fmax(part, 0), 1);
}

static double x_of(const Plot *plot, double x) { return plot->left + PLOT_WIDTH * fraction(&plot->x, x); }
static double y_of(const Plot *plot, double y) {
    return plot->top + PLOT_HEIGHT * (1 - fraction(&plot->y, y));
}

static void write_label(Text *text, double x, double y, const char *anchor, const char *label) {
    text_printf(text, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n", x, y, anchor,
                escaped(text->context, label));
}

// Powers of ten, or multiples of 1, 2 or 5 times one.
static double tick_at(const Axis *axis, int index) {
    if (axis->is_logarithmic)
        return axis->low * pow(10, index * ceil(log10(axis->high / axis->low) / MOST_TICKS - 1e-9));
    double rough = (axis->high - axis->low) / MOST_TICKS, power = pow(10, floor(log10(rough)));
    double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    return (ceil(axis->low / step) + index) * step;
}

static void write_frame(const Plot *plot) {
    Text *text = plot->text;
    double bottom = plot->top + PLOT_HEIGHT;
    for (int i = 0; i <= MOST_TICKS; i++) {
        double x = tick_at(&plot->x, i), y = tick_at(&plot->y, i);
        if (x <= plot->x.high * 1.001 && (plot->x.is_logarithmic || x == floor(x)))
            write_label(text, x_of(plot, x), bottom + 16, "middle", context_format(text->context, "%g", x));
        if (!(y <= plot->y.high * 1.001)) continue;
        text_printf(text, "<path d=\"M%.1f %.1fh%d\" stroke=\"#e4e4e4\"/>\n", plot->left, y_of(plot, y),
                    PLOT_WIDTH);
        write_label(text, plot->left - 6, y_of(plot, y) + 4, "end", context_format(text->context, "%g", y));
    }
    text_printf(text, "<path d=\"M%.1f %.1fv%dh%d\" stroke=\"#555\" fill=\"none\"/>\n", plot->left, plot->top,
                PLOT_HEIGHT, PLOT_WIDTH);
    write_label(text, plot->left + PLOT_WIDTH / 2.0, bottom + 36, "middle", plot->x.label);
    write_label(text, plot->left, plot->top - 10, "start", plot->y.label);
}

// An experiment that failed has no time, and is a hollow mark.
static void write_mark(const Plot *plot, double x, double y, const cJSON *experiment) {
    text_printf(plot->text,
                "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"4\" stroke=\"%s\" fill=\"%s\"><title>%.0f: "
                "%s</title></circle>\n",
                x_of(plot, x), y_of(plot, y), colour_of(experiment), y ? colour_of(experiment) : "white",
                number_in(experiment, "id"), escaped(plot->text->context, string_in(experiment, "note")));
}

static void write_progress(Text *text, const Series *series, double top) {
    double slowest = 1e-3;
    FOR_EACH(each, *series) slowest = fmax(slowest, typical_microseconds(*each));
    Axis ids = {number_in(series->items[0], "id") - 0.5,
                number_in(series->items[series->count - 1], "id") + 0.5, false, "experiment"};
    Plot plot = {text,
                 MARGIN,
                 top,
                 ids,
                 {0, slowest * 1.1, false, "µs, geometric mean of the cases; the line is the best so far"}};
    write_frame(&plot);
    Text line = {.context = text->context};
    FOR_EACH(each, *series)
        if (strcmp(string_in(*each, "verdict"), "keep") == 0)
            text_printf(&line, line.size ? "H%.1fV%.1f" : "M%.1f %.1f", x_of(&plot, number_in(*each, "id")),
                        y_of(&plot, typical_microseconds(*each)));
    if (line.size)
        text_printf(text, "<path d=\"%sH%.1f\" stroke=\"%s\" fill=\"none\"/>\n", line.data,
                    plot.left + PLOT_WIDTH, COLOURS[0]);
    FOR_EACH(each, *series) write_mark(&plot, number_in(*each, "id"), typical_microseconds(*each), *each);
}

typedef struct Point {
    double intensity, gigaflops;
    const cJSON *experiment;
} Point;

static void include(Axis *axis, double value) {
    axis->low = fmin(axis->low, pow(10, floor(log10(value / 1.2))));
    axis->high = fmax(axis->high, pow(10, ceil(log10(value * 1.2))));
}

static void write_roofline(Text *text, const Series *series, double top) {
    Plot plot = {text,
                 2 * MARGIN + PLOT_WIDTH,
                 top,
                 {INFINITY, 0, true, "FLOP per byte"},
                 {INFINITY, 0, true, "GFLOP/s, and the nominal roofline"}};
    VEC(Point) points = {0};
    double bandwidth = 0, peak = 0;
    const cJSON *result;
    FOR_EACH(each, *series) {
        cJSON_ArrayForEach(result, array_in(*each, "cases")) {
            double flops = number_in(result, "flops");
            Point point = {flops / number_in(result, "bytes"), flops / number_in(result, "median_us") * 1e-3,
                           *each};
            if (!isnormal(point.intensity) || !isnormal(point.gigaflops) ||
                fmin(point.intensity, point.gigaflops) < 0)
                continue;
            PUSH(text->context, points, point);
            include(&plot.x, point.intensity);
            include(&plot.y, point.gigaflops);
            bandwidth = fmax(bandwidth, number_in(result, "peak_gb_per_s"));
            peak = fmax(peak, number_in(result, "peak_gflop_per_s"));
        }
    }
    if (!bandwidth || !peak) {
        write_label(text, plot.left + PLOT_WIDTH / 2.0, top + PLOT_HEIGHT / 2.0, "middle",
                    "no arithmetic was timed");
        return;
    }
    include(&plot.x, peak / bandwidth);
    include(&plot.y, peak);
    include(&plot.y, plot.x.low * bandwidth);
    write_frame(&plot);
    text_printf(
        text, "<path d=\"M%.1f %.1fL%.1f %.1fH%.1f\" stroke=\"#0969da\" stroke-width=\"2\" fill=\"none\"/>\n",
        plot.left, y_of(&plot, plot.x.low * bandwidth), x_of(&plot, peak / bandwidth), y_of(&plot, peak),
        plot.left + PLOT_WIDTH);
    FOR_EACH(point, points) write_mark(&plot, point->intensity, point->gigaflops, point->experiment);
}

void write_svg(Text *text, const cJSON *experiments) {
    Context *context = text->context;
    VEC(Series) all = {0};
    const cJSON *each;
    cJSON_ArrayForEach(each, experiments) {
        int place = 0;
        while (place < all.count && !same_series(all.items[place].items[0], each)) place++;
        if (place == all.count) PUSH(context, all, (Series){0});
        PUSH(context, all.items[place], each);
    }
    text_printf(text,
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                "font-family=\"sans-serif\" font-size=\"12\">\n"
                "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
                WIDTH, LEGEND_HEIGHT + all.count * ROW_HEIGHT);
    for (int i = 0; i < COUNT_OF(VERDICTS); i++)
        text_printf(text, "<text x=\"%d\" y=\"20\" fill=\"%s\">● %s</text>\n", WIDTH - 320 + 100 * i,
                    COLOURS[i], VERDICTS[i]);
    for (int i = 0; i < all.count; i++) {
        const cJSON *first = all.items[i].items[0];
        double top = LEGEND_HEIGHT + i * ROW_HEIGHT;
        const char *title =
            context_format(context, "%s on %s", string_in(first, "name"), string_in(first, "device"));
        text_printf(text, "<text x=\"%d\" y=\"%.0f\" font-size=\"15\" font-weight=\"bold\">%s</text>\n",
                    MARGIN, top + 16, escaped(context, title));
        write_progress(text, &all.items[i], top + 54);
        write_roofline(text, &all.items[i], top + 54);
    }
    text_printf(text, "</svg>\n");
}
