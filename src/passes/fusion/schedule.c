// Decides how each axis of a formula is covered.
//
// The grid takes the axes that every costly node varies along, since covering any other would repeat that
// node. The rest stay whole if they fit, and are looped over if not. A matrix product gets one tiled axis for
// each of its rows, columns and depth, so that it is a DOT. Tile sizes are left to the back end.
#include "passes/fusion/schedule.h"

#include "ir/specialize.h"
#include "support/integers.h"

// A tile that runs down columns needs about this many of them for its accesses to be efficient.
enum { COLUMN_RUN = 32, TINY_LENGTH = 8, PAIRWISE_COLUMNS = 64 };

static Sym *length_of(const Formula *formula, AxisSet axis) { return formula->axes[axis].length; }
static bool is_in_grid(const Formula *formula) { return formula->group->long_lengths != NULL; }
static AxisSet grid_axes(const Schedule *schedule) { return axis_set(&schedule->grid); }

AxisSet sink_axes(const Schedule *schedule) {
    AxisSet axes = 0;
    FOR_EACH(sink, schedule->sinks) axes |= axis_set(&sink->axes);
    return axes;
}

AxisSet looped_axes(const Schedule *schedule, const Sink *sink) {
    return axis_set(&sink->axes) & ~grid_axes(schedule) & ~schedule->whole & ~schedule->chained;
}

bool has_products(const Schedule *schedule) {
    FOR_EACH(node, schedule->nodes)
        if ((*node)->kind == NODE_PRODUCT) return true;
    return false;
}

// The axes that step along a row of memory. A GPU cannot afford to mistake a transposed tensor's.
static AxisSet row_axes(const Node *read) {
    const Value *source = read->value;
    int last = -1;
    for (int i = source->shape.rank - 1; i >= 0; i--) {
        Sym *length = source->shape.lengths[i];
        if (sym_equals(length, 1)) continue;
        if (!is_tensor(source) || length->func->target->kind == TARGET_CPU ||
            assume_equal(source->strides[i], 1))
            return read->operands[READ_FIRST_INDEX + i]->free;
        if (last < 0) last = i;
    }
    return last < 0 ? 0 : read->operands[READ_FIRST_INDEX + last]->free;
}

static const Node *widest_read(const Schedule *schedule) {
    const Node *widest = NULL;
    FOR_EACH(node, schedule->nodes)
        if ((*node)->kind == NODE_READ && (!widest || count_axes((*node)->free) > count_axes(widest->free)))
            widest = *node;
    return widest;
}

bool runs_down_columns(const Schedule *schedule) {
    const Node *read = widest_read(schedule);
    AxisSet along_rows = read ? row_axes(read) : 0;
    // An index that mixes both kinds is a sliding window if the folded axes are short, and a row if not.
    return along_rows & grid_axes(schedule) && !(along_rows & schedule->long_folds);
}

Schedule start_schedule(Formula *formula, const Sinks *sinks) {
    Schedule schedule = {.sinks = *sinks, .nodes = sink_nodes(formula, sinks)};
    FOR_EACH(item, schedule.nodes) {
        const Node *node = *item;
        if (node->kind == NODE_SORT || node->kind == NODE_PICK) schedule.required |= bound_axes(node);
        if (node->kind == NODE_SCAN) schedule.scanned |= bound_axes(node);
        if (node->kind == NODE_SCAN && node->reverse) schedule.reversed |= bound_axes(node);
        if (node->kind == NODE_FOLD && !node->is_costly) schedule.windows |= bound_axes(node) & node->slides;
        if (node->merges_parts) schedule.parts |= bound_axes(node);
        if (node->is_costly) schedule.long_folds |= bound_axes(node);
    }
    return schedule;
}

// The grid

static Node *product_along(Formula *formula, const Schedule *schedule, Node *user, AxisSet axes) {
    for (int i = schedule->nodes.count - 1; i >= 0; i--) {
        Node *node = schedule->nodes.items[i];
        if (node->kind == NODE_PRODUCT && (node->free & axes) && node_reaches(formula, user, node))
            return node;
    }
    return NULL;
}

static bool is_product_side(const Schedule *schedule, AxisSet axis) {
    FOR_EACH(node, schedule->nodes)
        if ((*node)->kind == NODE_PRODUCT && ((product_side(*node, 0) | product_side(*node, 1)) & axis))
            return true;
    return false;
}

// A product is only fast in two dimensions, so an axis that leaves its grid has to fit on chip.
static void keep_beside_product(Formula *formula, Schedule *schedule, Node *costly, AxisSet missing) {
    if (count_axes(missing | (schedule->required & ~schedule->scanned)) == 1 &&
        is_product_side(schedule, missing) &&
        bound_dot_length(length_of(formula, last_axis(missing))) != INT64_MAX) {
        schedule->required |= missing;
        return;
    }
    Node *product = product_along(formula, schedule, costly, missing);
    if (product)
        request_cut_near(formula, product,
                         "its rows are reduced and used again, and are too long to stay on chip");
    else
        request_cut_near(formula, costly, "every tile of the product that uses it would compute it again");
}

// What varies along a split axis differs from part to part.
static AxisSet with_parts(Formula *formula, const Schedule *schedule, AxisSet axes) {
    FOR_EACH(node, schedule->nodes)
        if ((*node)->low && has_axis(axes, (*node)->number)) axes |= sym_axes(formula, (*node)->low);
    return axes;
}

void choose_grid(Formula *formula, Schedule *schedule) {
    AxisSet common = ~(AxisSet)0;
    FOR_EACH(sink, schedule->sinks) common &= axis_set(&sink->axes);
    AxisSet outer = common & ~schedule->scanned & ~schedule->required;
    bool beside_products = has_products(schedule);
    // Users come first, so that a cut falls as late as it can.
    for (int i = schedule->nodes.count - 1; i >= 0 && !formula->cut.value; i--) {
        Node *node = schedule->nodes.items[i];
        AxisSet missing = node->is_costly ? outer & ~with_parts(formula, schedule, node->free) : 0;
        if (missing && beside_products) keep_beside_product(formula, schedule, node, missing);
        outer &= ~missing;
    }
    schedule->grid = axes_within(&schedule->sinks.items[0].axes, outer);
    // A product that has only some of the sinks' axes would lose its grid along the others.
    FOR_EACH(node, schedule->nodes)
        FOR_EACH_AXIS(axis, (*node)->kind == NODE_PRODUCT ? (*node)->free & sink_axes(schedule) & ~common : 0)
            if (bound_dot_length(length_of(formula, axis)) == INT64_MAX)
                request_cut_near(formula, *node, "more than one launch uses it");
}

// Whole axes

// Whether a loop along the axis would have to run more than once.
static bool takes_several_passes(Formula *formula, const Schedule *schedule, int axis) {
    NodeList folds = {0};
    FOR_EACH(node, schedule->nodes)
        if ((is_reduction(*node)) && has_axis(bound_axes(*node), axis))
            PUSH(formula->func->context, folds, *node);
    if (has_axis(sink_axes(schedule) & ~grid_axes(schedule), axis)) return folds.count > 0;
    for (int i = 0; i < folds.count; i++)
        for (int j = 0; j < i; j++)
            if (node_reaches(formula, folds.items[i], folds.items[j]) &&
                find_follow(formula, folds.items[i]).leader != folds.items[j])
                return true;
    return false;
}

// Whether every read along `axis` serves many points of the grid, as in a table of pairwise distances.
static bool is_pairwise(const Formula *formula, const Schedule *schedule, int axis) {
    enum { MANY = 32 };
    const AxisList *grid = &schedule->grid;
    // A CPU does better with vectors along the folded axis.
    if (formula->func->target->kind == TARGET_CPU || grid->count < 2 || has_products(schedule) ||
        has_axis(sink_axes(schedule) | schedule->parts, axis))
        return false;
    AxisSet pair = axis_bit(grid->ids[grid->count - 2]) | axis_bit(grid->ids[grid->count - 1]), seen = 0;
    FOR_EACH(node, schedule->nodes) {
        if (is_ordering(*node) || (*node)->low) return false;
        if ((*node)->kind != NODE_READ || !has_axis((*node)->free, axis)) continue;
        if (((*node)->free & pair) == pair) return false;
        seen |= (*node)->free & pair;
    }
    FOR_EACH_AXIS(side, pair)
        if (seen != pair || assume_at_most(length_of(formula, side), MANY - 1)) return false;
    return true;
}

static bool wants_whole(Formula *formula, const Schedule *schedule, int axis) {
    Sym *length = length_of(formula, axis);
    bool is_side = is_product_side(schedule, axis_bit(axis)), is_depth = false, is_in_loop = false;
    FOR_EACH(node, schedule->nodes) {
        if ((*node)->kind != NODE_PRODUCT || !has_axis(bound_axes(*node), axis)) continue;
        is_depth = true;
        is_in_loop |= ((*node)->free & ~grid_axes(schedule) & ~sink_axes(schedule)) != 0;
    }
    bool several_passes = takes_several_passes(formula, schedule, axis);
    bool is_output = has_axis(sink_axes(schedule) & ~grid_axes(schedule), axis);
    if (is_side || is_depth)
        return (several_passes || is_output || (is_in_loop && !is_side)) &&
               bound_dot_length(length) != INT64_MAX;
    int64_t limit = longest_axis(formula->func->target);
    if (has_axis(schedule->required, axis)) return bound_length(length, limit) != INT64_MAX;
    FOR_EACH(node, schedule->nodes) {
        if ((*node)->low && (*node)->number == axis) return false;
        if ((*node)->kind == NODE_READ && row_axes(*node) == axis_bit(axis) &&
            has_axis(schedule->parts, axis))
            return bound_length(length, limit) != INT64_MAX;
    }
    if (has_axis(schedule->chained, axis) || (has_products(schedule) && !several_passes)) return false;
    if (has_axis(schedule->windows, axis)) return false;
    if (!runs_down_columns(schedule))
        return bound_length(length, several_passes ? schedule->tile_bytes / 4 : limit) != INT64_MAX;
    return several_passes && bound_length(length, limit / COLUMN_RUN) != INT64_MAX;
}

static void wish_for_whole_axes(Formula *formula, Schedule *schedule) {
    AxisSet used = sink_axes(schedule);
    FOR_EACH(node, schedule->nodes) used |= bound_axes(*node);
    FOR_EACH_AXIS(axis, used & ~grid_axes(schedule)) {
        if (!is_in_grid(formula) && is_pairwise(formula, schedule, (int)axis)) {
            schedule->points |= axis_bit((int)axis);
            schedule->max_sizes[schedule->grid.ids[schedule->grid.count - 1]] = PAIRWISE_COLUMNS;
            continue;
        }
        bool whole = is_in_grid(formula) ? !is_long_length(formula->group->long_lengths, schedule->tile_bytes,
                                                           length_of(formula, axis))
                                         : wants_whole(formula, schedule, (int)axis);
        if (whole) schedule->whole |= axis_bit((int)axis);
    }
}

// Products

static bool is_tiny(const Formula *formula, AxisSet axis) {
    return !has_unpicked_size(length_of(formula, axis)) &&
           sym_capacity(length_of(formula, axis)) <= TINY_LENGTH;
}

// The axes that the grid, or the one loop nest, covers along with `axis`.
static AxisSet covered_with(const Schedule *schedule, int axis) {
    if (has_axis(grid_axes(schedule), axis)) return grid_axes(schedule);
    FOR_EACH(node, schedule->nodes)
        if (is_reduction(*node) && has_axis(bound_axes(*node), axis)) return bound_axes(*node);
    return 0;
}

static void join_axes(Schedule *schedule, AxisSet axes) {
    FOR_EACH_AXIS(axis, axes) schedule->joins[axis] = axes;
}

// Tiles along a short or ragged axis would be mostly padding.
static bool fills_tiles(Sym *length, bool is_depth) {
    enum { DEPTH_STEP = 16, SIDE_STEP = 128, LONG_SIDE = 1024 };
    if (is_depth) return !assume_at_most(length, DEPTH_STEP - 1);
    return !assume_at_most(length, LONG_SIDE - 1) ||
           (assume_at_least(length, 1) && assume_multiple(length, SIDE_STEP));
}

// Axes that are not neighbours in the result, such as a batch before channels, would scatter its stores.
static AxisSet adjacent_mates(const Formula *formula, const Schedule *schedule, AxisSet mates, int chosen) {
    enum { LONG_RUN = 512 };
    AxisSet run = 0;
    for (int i = schedule->grid.count - 1; i >= 0; i--) {
        AxisSet axis = axis_bit(schedule->grid.ids[i]);
        if (has_axis(run, chosen) && !(mates & axis)) break;
        run = mates & axis ? run | axis : 0;
    }
    return has_axis(run, chosen) && run != mates && assume_at_least(point_count(formula, run), LONG_RUN)
               ? run
               : mates;
}

static void choose_product_axis(Formula *formula, Schedule *schedule, AxisSet axes, bool is_depth) {
    AxisSet open = axes & ~schedule->points, sizable = 0;
    if (count_axes(open) < 2) return;
    FOR_EACH_AXIS(axis, open)
        if (!is_tiny(formula, axis)) sizable |= axis_bit((int)axis);
    int chosen = last_axis(open & schedule->required ? open & schedule->required : sizable ? sizable : open);
    if (schedule->joins[chosen]) {
        schedule->points |= open & ~schedule->joins[chosen];
        return;
    }
    AxisSet mates = open & covered_with(schedule, chosen) & ~schedule->scanned;
    FOR_EACH(node, schedule->nodes)
        if ((*node)->low) mates &= ~axis_bit((*node)->number) & ~sym_axes(formula, (*node)->low);
    mates = adjacent_mates(formula, schedule, mates, chosen);
    bool joins = !is_in_grid(formula) && count_axes(mates) > 1 &&
                 has_axis(mates & ~schedule->whole, chosen) &&
                 !fills_tiles(length_of(formula, chosen), is_depth);
    if (joins) join_axes(schedule, mates);
    schedule->points |= open & ~(joins ? mates : axis_bit(chosen));
    if (joins) schedule->whole &= ~mates;
}

// A small batch of small products is cheaper to multiply out than to loop over.
static bool can_multiply_out(const Formula *formula, const Schedule *schedule, const Node *product) {
    enum { FEW_PRODUCTS = 8192 };
    AxisSet axes = product->free | bound_axes(product);
    int64_t count = 1;
    FOR_EACH_AXIS(axis, axes) count = saturating_mul(count, least_capacity(length_of(formula, axis)));
    return is_in_grid(formula) && !(axes & ~schedule->whole) && count <= FEW_PRODUCTS;
}

// Where channels lie along memory, a depth that joined them with the window would have to be gathered. Only a
// GPU gains by that, and only if the channels come last.
static bool takes_taps_in_turn(Formula *formula, const Schedule *schedule, Node *product) {
    AxisSet windows = window_axes(formula, product);
    FOR_EACH(node, schedule->nodes)
        if ((*node)->kind == NODE_READ && (*node)->value->shape.rank &&
            ((*node)->operands[(*node)->operand_count - 1]->free & windows))
            return false;
    if (windows == bound_axes(product)) return false;
    return formula->func->target->kind == TARGET_CPU || has_axis(windows, last_axis(bound_axes(product)));
}

static void shape_products(Formula *formula, Schedule *schedule) {
    FOR_EACH(item, schedule->nodes) {
        Node *node = *item;
        if (node->kind != NODE_PRODUCT || can_multiply_out(formula, schedule, node)) continue;
        schedule->points |= node->free & ~product_side(node, 0) & ~product_side(node, 1);
        for (int side = 0; side < 2; side++)
            choose_product_axis(formula, schedule, product_side(node, side), false);
        if (takes_taps_in_turn(formula, schedule, node)) schedule->points |= window_axes(formula, node);
        choose_product_axis(formula, schedule, bound_axes(node), true);
    }
    schedule->whole &= ~schedule->points;
}

// Limits

static int64_t least_extent(const Formula *formula, const Schedule *schedule, AxisSet axes) {
    int64_t extent = 1;
    FOR_EACH_AXIS(axis, axes & schedule->whole)
        extent = saturating_mul(extent, least_capacity(length_of(formula, axis)));
    return extent;
}

// The whole axes of a tile that is too large; none if it fits.
static AxisSet excess_of_tile(const Formula *formula, const Schedule *schedule, AxisSet axes, int bytes) {
    const Node *read = widest_read(schedule);
    bool has_looped_rows = read && !is_in_grid(formula) && row_axes(read) &&
                           !(row_axes(read) & ~(axes & ~schedule->whole & ~grid_axes(schedule)));
    bool has_columns = has_looped_rows || ((axes & grid_axes(schedule)) && runs_down_columns(schedule));
    int64_t columns = has_columns && (axes & schedule->whole & ~schedule->required) && !has_products(schedule)
                          ? COLUMN_RUN
                          : 1;
    bool fits =
        saturating_mul(least_extent(formula, schedule, axes), bytes * columns) <= schedule->tile_bytes;
    return fits ? 0 : axes & schedule->whole;
}

static AxisSet excess_of_node(const Formula *formula, const Schedule *schedule, const Node *node) {
    int bytes = node->kind == NODE_INDEX ? 4 : dtype_bytes(dtype_wide(node->dtype));
    if (node->kind == NODE_PRODUCT) {
        int64_t rows = least_extent(formula, schedule, product_side(node, 0));
        int64_t columns = least_extent(formula, schedule, product_side(node, 1));
        int64_t depth = least_extent(formula, schedule, bound_axes(node));
        if (depth > formula->func->target->max_dot_length) return bound_axes(node) & schedule->whole;
        if (!dot_fits(formula->func->target, rows, columns, depth)) return node->free & schedule->whole;
        return excess_of_tile(formula, schedule, node->free, bytes);
    }
    return excess_of_tile(formula, schedule, node->free | bound_axes(node), bytes);
}

static AxisSet find_excess(const Formula *formula, const Schedule *schedule) {
    AxisSet excess = 0;
    FOR_EACH(node, schedule->nodes)
        if ((excess = excess_of_node(formula, schedule, *node))) return excess;
    FOR_EACH(sink, schedule->sinks)
        if ((excess = excess_of_tile(formula, schedule, axis_set(&sink->axes),
                                     dtype_bytes(dtype_wide(sink->value->dtype)))))
            return excess;
    return 0;
}

static void fit_on_chip(Formula *formula, Schedule *schedule) {
    for (AxisSet excess; (excess = find_excess(formula, schedule));) {
        if (excess & ~schedule->required) excess &= ~schedule->required;
        // Outside a grid the outermost axis goes, which keeps rows whole. Inside, the longest does.
        int victim = __builtin_ctzll(excess);
        FOR_EACH_AXIS(axis, is_in_grid(formula) ? excess : 0)
            if (least_capacity(length_of(formula, axis)) > least_capacity(length_of(formula, victim)))
                victim = (int)axis;
        schedule->whole &= ~axis_bit(victim);
    }
}

// Tiled axes

// Whether an access steps through both axes as it would through one.
static bool access_allows_join(Formula *formula, const Value *source, Node *const *indices, int major,
                               int minor) {
    AxisSet both = axis_bit(major) | axis_bit(minor);
    for (int i = 0; i < source->shape.rank; i++) {
        if (!(indices[i]->free & both)) continue;
        bool is_pair = i + 1 < source->shape.rank && is_tensor(source) &&
                       indices[i]->sym == formula->axes[major].variable &&
                       indices[i + 1]->sym == formula->axes[minor].variable;
        if (!is_pair || !prove_equal(source->shape.lengths[i + 1], length_of(formula, minor)) ||
            !axes_are_contiguous(source, i))
            return false;
        i++;
    }
    return true;
}

// A CPU divides slowly, so it would rather not take a position apart again.
static bool computes_with_position(const Node *node, AxisSet axes) {
    for (int i = 0; node->kind != NODE_READ && i < node->operand_count; i++)
        if (node->operands[i]->sym && node->operands[i]->free & axes) return true;
    return false;
}

bool can_join(Formula *formula, const Schedule *schedule, int major, int minor) {
    FOR_EACH(item, schedule->nodes) {
        const Node *node = *item;
        if ((node->low && (node->number == major || node->number == minor ||
                           (sym_axes(formula, node->low) & axis_bit(major)))) ||
            node->kind == NODE_ATOMIC)
            return false;
        if (formula->func->target->kind == TARGET_CPU &&
            computes_with_position(node, axis_bit(major) | axis_bit(minor)) &&
            assume_at_least(length_of(formula, minor), formula->func->target->lanes))
            return false;
        if (node->kind == NODE_READ &&
            !access_allows_join(formula, node->value, node->operands + READ_FIRST_INDEX, major, minor))
            return false;
    }
    FOR_EACH(sink, schedule->sinks)
        if (!access_allows_join(formula, sink->tensor, sink->indices, major, minor)) return false;
    return true;
}

static void join_contiguous_axes(Formula *formula, Schedule *schedule, const AxisList *axes) {
    for (int i = 1; i < axes->count; i++) {
        int major = axes->ids[i - 1], minor = axes->ids[i];
        AxisSet both = axis_bit(major) | axis_bit(minor);
        if (!(both & (schedule->points | schedule->scanned)) && can_join(formula, schedule, major, minor))
            join_axes(schedule, schedule->joins[major] | both);
    }
}

// Leaves the last `count` runs of `axes` tiled, and makes points of the others.
static void keep_last_runs(Schedule *schedule, const AxisList *axes, int count, AxisSet protected) {
    AxisSet kept = 0;
    for (int i = 0; i < axes->count; i++)
        if (has_axis(protected & ~schedule->points & ~kept, axes->ids[i])) {
            kept |= axis_bit(axes->ids[i]) | schedule->joins[axes->ids[i]];
            count--;
        }
    for (int i = axes->count - 1; i >= 0; i--) {
        int axis = axes->ids[i];
        if (has_axis(kept | schedule->points, axis)) continue;
        if (count-- > 0)
            kept |= axis_bit(axis) | schedule->joins[axis];
        else
            schedule->points |= axis_bit(axis);
    }
}

static void tile_grid(Formula *formula, Schedule *schedule) {
    const AxisList *grid = &schedule->grid;
    if (schedule->chained) schedule->points |= grid_axes(schedule);

    if (has_products(schedule) || schedule->chained) return;
    join_contiguous_axes(formula, schedule, grid);
    // A transpose is tiled along the rows of both its source and its target.
    const Node *read = widest_read(schedule);
    AxisSet along_rows = read ? row_axes(read) & grid_axes(schedule) : 0;
    AxisSet protected = along_rows && runs_down_columns(schedule) ? axis_bit(last_axis(along_rows)) : 0;
    bool has_inner_tile = (schedule->long_folds & ~schedule->points) || schedule->parts ||
                          (sink_axes(schedule) & ~grid_axes(schedule));
    // A GPU's block needs thousands of elements, which two short axes do not have, and shares its windows.
    int runs = formula->func->target->kind == TARGET_CPU || schedule->whole ? 2 : 3;
    keep_last_runs(schedule, grid, has_inner_tile ? 1 : runs, protected);
    if (protected && schedule->whole && !schedule->required && !schedule->parts) {
        int column = last_axis(protected);
        if (assume_at_least(point_count(formula, protected | schedule->joins[column]), COLUMN_RUN))
            schedule->multiples[column] = COLUMN_RUN;
    }
}

static bool has_many_terms(const Formula *formula, const Schedule *schedule, const Node *fold) {
    enum { FEW_PARTS = 16, FEW_RESULTS = 8192 };
    if (!fold->merges_parts) return fold->is_costly;
    // A GPU with few results has threads to spare, and would wait for each part in turn.
    return !assume_at_most(point_count(formula, bound_axes(fold)), FEW_PARTS) ||
           (formula->func->target->kind != TARGET_CPU &&
            assume_at_most(point_count(formula, sink_axes(schedule)), FEW_RESULTS));
}

static void tile_loops(Formula *formula, Schedule *schedule) {
    AxisSet protected = schedule->scanned, looped = ~schedule->whole & ~grid_axes(schedule);
    FOR_EACH(node, schedule->nodes) {
        if ((*node)->kind == NODE_PRODUCT) protected |= (*node)->free | bound_axes(*node);
        if ((*node)->low)
            protected |= axis_bit((*node)->number) & ((*node)->bound.count == 1 ? ~(AxisSet)0 : 0);
    }
    FOR_EACH(node, schedule->nodes) {
        if ((*node)->kind != NODE_FOLD) continue;
        AxisList axes = axes_within(&(*node)->bound, looped);
        if (!is_in_grid(formula) && !has_products(schedule) && (*node)->is_costly)
            join_contiguous_axes(formula, schedule, &axes);
        // A few terms are added one after another, elementwise.
        keep_last_runs(schedule, &axes, has_many_terms(formula, schedule, *node) ? 1 : 0, protected);
    }
    FOR_EACH(sink, schedule->sinks) {
        AxisList axes = axes_within(&sink->axes, looped);
        keep_last_runs(schedule, &axes, 2, protected);
    }
}

// Storing what is already the launch's result would free nothing, so the costly work under it goes instead.
static void make_room_for(Formula *formula, const Schedule *schedule, Node *node) {
    bool is_stored = is_the_stored_value(formula, node->source);
    for (int i = schedule->nodes.count - 1; is_stored && i >= 0; i--) {
        Node *under = schedule->nodes.items[i];
        if (under->is_costly && under->source->op != node->source->op)
            request_cut_near(formula, under, "it would not fit on chip beside a whole axis of its user");
    }
    request_cut(formula, node->source, "it is indexed along an axis that is too long to stay on chip");
}

static void refuse_what_cannot_loop(Formula *formula, const Schedule *schedule) {
    FOR_EACH(node, schedule->nodes)
        if (((*node)->kind == NODE_SORT || (*node)->kind == NODE_PICK) &&
            (bound_axes(*node) & ~schedule->whole))
            make_room_for(formula, schedule, *node);
    FOR_EACH(sink, schedule->sinks)
        if (sink->result && looped_axes(schedule, sink))
            request_cut(formula, sink->result, "it is computed in pieces");
}

// Blocks that share one long row can map and reduce it, and nothing else.
static bool can_share_rows(Formula *formula, const Schedule *schedule) {
    AxisSet row = sink_axes(schedule) & ~grid_axes(schedule), reduced = 0;
    FOR_EACH(item, schedule->nodes) {
        const Node *node = *item;
        if (is_ordering(node) || node->kind == NODE_PRODUCT || node->kind == NODE_ATOMIC || node->gathers ||
            node->merges_parts || (node->kind == NODE_FOLD && (node->op || bound_axes(node) != row)))
            return false;
        reduced |= bound_axes(node);
    }
    return reduced && !runs_down_columns(schedule) && formula->func->target->max_row_bytes;
}

static void choose_whole_axes(Formula *formula, Schedule *schedule, int64_t tile_bytes) {
    schedule->tile_bytes = tile_bytes;
    schedule->whole = 0;
    wish_for_whole_axes(formula, schedule);
    shape_products(formula, schedule);
    fit_on_chip(formula, schedule);
}

void choose_tiling(Formula *formula, Schedule *schedule) {
    FOR_EACH(node, schedule->nodes)
        if ((*node)->low) schedule->points |= sym_axes(formula, (*node)->low);
    const Target *target = formula->func->target;
    bool shares_rows = !is_in_grid(formula) && can_share_rows(formula, schedule);
    if (shares_rows) choose_whole_axes(formula, schedule, target->max_row_bytes);
    if (!shares_rows || (sink_axes(schedule) & ~grid_axes(schedule) & ~schedule->whole))
        choose_whole_axes(formula, schedule,
                          is_in_grid(formula) ? formula->group->tile_bytes : target->max_tile_bytes);
    if (!is_in_grid(formula)) tile_grid(formula, schedule);
    tile_loops(formula, schedule);
    refuse_what_cannot_loop(formula, schedule);
}
