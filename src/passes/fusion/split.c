// Spreads a long reduction over the machine when its other axes cannot fill it.
//
// One launch reduces parts of the axis into the workspace, and the formula that is left merges them, in a
// fixed order. Dependent reductions are split together: each part keeps its own maximum or mean, and the
// merge repairs the difference. That one rule gives split-K, long softmax and split-KV attention.
#include "ir/specialize.h"
#include "passes/fusion/schedule.h"
#include "support/integers.h"

enum { MAX_PARTS = 1024 };

// What one block should have, in elements across the parallel axes and in terms along the reduced ones.
typedef struct Appetite {
    int64_t blocks;        // that fill the machine
    int64_t rows, columns; // of a block's tile
    int64_t least_terms;   // of one part
} Appetite;

// Whether each term of some fold is itself a long product.
static bool has_deep_terms(const Formula *formula, const Schedule *schedule) {
    enum { DEEP = 512 };
    FOR_EACH(node, schedule->nodes)
        if ((*node)->kind == NODE_PRODUCT && ((*node)->free & ~sink_axes(schedule)) &&
            assume_at_least(point_count(formula, bound_axes(*node)), DEEP))
            return true;
    return false;
}

static Appetite appetite_of(const Formula *formula, const Schedule *schedule) {
    const Target *target = formula->func->target;
    int64_t cores = formula->func->options->cores ? formula->func->options->cores : target->cores;
    bool is_cpu = target->kind == TARGET_CPU;
    if (has_products(schedule)) {
        int64_t depth =
            has_deep_terms(formula, schedule) ? target->max_dot_length / 2 : 2 * target->max_dot_length;
        return (Appetite){is_cpu ? cores : (cores + 1) / 2, 64, 64, depth};
    }
    int64_t columns = runs_down_columns(schedule) ? (is_cpu ? 256 : 64) : 1;
    int64_t blocks = is_cpu ? cores : columns > 1 ? 4 * cores : 2 * cores;
    return (Appetite){blocks, 1, columns, max_i64(least_block_elements(target) / columns, 2)};
}

// About how many blocks `axes` give.
static Sym *block_count(Formula *formula, const Schedule *schedule, Appetite appetite, AxisSet axes) {
    Func *func = formula->func;
    AxisSet rows = 0, columns = runs_down_columns(schedule) ? axes : 0;
    FOR_EACH(node, schedule->nodes)
        if ((*node)->kind == NODE_PRODUCT)
            rows = product_side(*node, 0) & axes, columns = product_side(*node, 1) & axes;
    Sym *tiles = sym_mul(sym_ceil_div(point_count(formula, rows), sym_int(func, appetite.rows)),
                         sym_ceil_div(point_count(formula, columns), sym_int(func, appetite.columns)));
    return sym_mul(tiles, point_count(formula, axes & ~rows & ~columns));
}

// The only costly work, if that is a product of matrices along one axis; or NULL.
static const Node *only_matrix_product(const Schedule *schedule) {
    const Node *only = NULL;
    FOR_EACH(node, schedule->nodes) {
        if (!(*node)->is_costly || !is_reduction(*node)) continue;
        if (only || (*node)->kind != NODE_PRODUCT || count_axes(bound_axes(*node)) != 1 ||
            !product_side(*node, 0) || !product_side(*node, 1))
            return NULL;
        only = *node;
    }
    return only;
}

// Small tiles would fill a GPU too, but they read the factors so often that a second launch costs less.
static bool is_better_in_large_parts(Formula *formula, const Schedule *schedule, const Node *product,
                                     AxisSet axes) {
    enum { NARROW_PART = 1024, WIDE_PART = 256, LEAST_PARTS = 8 };
    int64_t part = dtype_bits(product->operands[0]->dtype) > 16 ? WIDE_PART : NARROW_PART;
    Appetite large = appetite_of(formula, schedule);
    large.rows *= 2, large.columns *= 2;
    Sym *blocks = block_count(formula, schedule, large, axes);
    Sym *depth = point_count(formula, bound_axes(product));
    Sym *spare_depth = sym_min(sym_offset(depth, -LEAST_PARTS * part),
                               sym_offset(sym_mul(blocks, depth), -2 * large.blocks * part));
    return guard_nonnegative(sym_min(spare_depth, sym_offset(sym_scale(blocks, -1), large.blocks)));
}

// Without an example, only a grid of one block is taken to be too small.
static bool fills_machine(Formula *formula, const Schedule *schedule, AxisSet axes) {
    Appetite appetite = appetite_of(formula, schedule);
    const Target *target = formula->func->target;
    const Node *product = target->kind == TARGET_CPU ? NULL : only_matrix_product(schedule);
    if (product && is_better_in_large_parts(formula, schedule, product, axes)) return false;
    // The back end's own split needs no second launch.
    int parts = target->dot_parts;
    if (parts && product && dtype_bits(product->operands[0]->dtype) <= 16)
        appetite.blocks = ceil_div(appetite.blocks, parts);
    return !assume_at_most(block_count(formula, schedule, appetite, axes), appetite.blocks - 1);
}

static bool is_long(Formula *formula, const Schedule *schedule, AxisSet axes) {
    enum { WORTHWHILE_PARTS = 4 };
    return axes && !assume_at_most(point_count(formula, axes),
                                   WORTHWHILE_PARTS * appetite_of(formula, schedule).least_terms);
}

// The costly nodes that run once for each block, as opposed to within a loop; operands first.
static NodeList outermost_folds(Formula *formula, const Schedule *schedule) {
    NodeList folds = {0};
    FOR_EACH(item, schedule->nodes) {
        Node *node = *item;
        bool is_outermost = node->is_costly && is_reduction(node) && !(node->free & ~sink_axes(schedule));
        FOR_EACH(user, schedule->nodes)
            if (is_outermost && *user != node && (bound_axes(*user) & node->free) &&
                node_reaches(formula, *user, node))
                is_outermost = false;
        if (is_outermost) PUSH(formula->func->context, folds, node);
    }
    return folds;
}

static AxisSet inner_sink_axes(const Schedule *schedule) {
    return sink_axes(schedule) & ~axis_set(&schedule->grid) & ~schedule->required;
}

// The costly nodes that a fold computes for each of its terms.
static NodeList nested_work(Formula *formula, Node *fold) {
    NodeList nodes = nodes_under(formula, (NodeList){&fold, 1, 1}, NULL), nested = {0};
    FOR_EACH(node, nodes)
        if ((*node)->is_costly && ((*node)->free & bound_axes(fold)))
            PUSH(formula->func->context, nested, *node);
    return nested;
}

static bool takes_long(Formula *formula, const Schedule *schedule, Node *fold) {
    NodeList nested = nested_work(formula, fold);
    bool has_rows = false;
    AxisSet axes = bound_axes(fold);
    FOR_EACH(node, nested) {
        has_rows |=
            (*node)->kind == NODE_PRODUCT && ((product_side(*node, 0) | product_side(*node, 1)) & fold->free);
        if (count_axes((*node)->free | bound_axes(*node)) > count_axes(axes | fold->free))
            axes = ((*node)->free | bound_axes(*node)) & ~fold->free;
    }
    // Within a product, the work on one term is part of what a block does anyway.
    return is_long(formula, schedule, has_rows ? bound_axes(fold) : axes);
}

bool is_starved(Formula *formula, const Schedule *schedule) {
    if (appetite_of(formula, schedule).blocks == 1 || formula->func->options->no_fusion) return false;
    bool has_long_work = is_long(formula, schedule, inner_sink_axes(schedule));
    NodeList folds = outermost_folds(formula, schedule);
    FOR_EACH(fold, folds) has_long_work = has_long_work || takes_long(formula, schedule, *fold);
    return has_long_work && !fills_machine(formula, schedule, axis_set(&schedule->grid));
}

bool can_chain_scans(const Schedule *schedule) {
    if (count_axes(schedule->scanned) != 1 || inner_sink_axes(schedule) != schedule->scanned ||
        schedule->required || runs_down_columns(schedule))
        return false;
    FOR_EACH(sink, schedule->sinks)
        if (axis_set(&sink->axes) != sink_axes(schedule)) return false;
    FOR_EACH(item, schedule->nodes) {
        const Node *node = *item;
        if (node->kind != NODE_SCAN && (node->is_costly || (bound_axes(node) & schedule->scanned)))
            return false;
        if (node->kind != NODE_SCAN) continue;
        if (node->free != sink_axes(schedule) || node->reverse != (schedule->reversed != 0)) return false;
        for (int i = 0; i < term_count(node); i++)
            if (dtype_bits(node->operands[i]->dtype) < 32) return false;
    }
    return true;
}

typedef struct Splitter {
    Formula *formula;
    Block *block;
    int axis, part;  // the reduced axis, and the one that counts its parts
    Sym *low, *high; // of a part
    bool parts_are_rows;
    Sinks stores; // of the next launch
    Map partials; // from a reduction to the same over one part
    Map kept;     // from a reduction to that part's result, read from the workspace
    Map merged;   // from a reduction to its value, made from the parts
} Splitter;

static Node *keep_in_workspace(Splitter *splitter, Node *node, AxisSet axes, const Value *origin) {
    Formula *formula = splitter->formula;
    Sink sink = {.value = node, .mask = node_const(formula, DT_BOOL, 1), .location = origin->op->location};
    Shape shape = {0};
    Sym *indices[MAX_RANK];
    // The parts lie along a row when there are few results, and are rows when there are many.
    bool parts_first = has_axis(axes, splitter->part) && splitter->parts_are_rows;
    if (parts_first) sink.axes.ids[sink.axes.count++] = (uint8_t)splitter->part;
    FOR_EACH_AXIS(axis, parts_first ? axes & ~axis_bit(splitter->part) : axes)
        sink.axes.ids[sink.axes.count++] = (uint8_t)axis;
    for (; shape.rank < sink.axes.count; shape.rank++) {
        shape.lengths[shape.rank] = formula->axes[sink.axes.ids[shape.rank]].length;
        indices[shape.rank] = formula->axes[sink.axes.ids[shape.rank]].variable;
        sink.indices[shape.rank] = node_index(formula, indices[shape.rank]);
    }
    Builder b = {formula->func, splitter->block, NULL, sink.location};
    sink.tensor = build_alloc(&b, node->dtype, shape);
    sink.tensor->name = origin->name;
    sink.tensor->op->message = "the other axes are too few to fill the machine, so it is reduced in parts";
    PUSH(formula->func->context, splitter->stores, sink);
    return node_read(formula, sink.tensor, indices);
}

static Node *over_one_part(const Splitter *splitter, const Node *reduction, Node *const *operands) {
    Node like = *reduction;
    like.number = splitter->axis;
    like.low = splitter->low;
    like.high = splitter->high;
    return node_rebuild(splitter->formula, &like, operands);
}

// At least 1, so that the mean of no terms is 0 and adds nothing.
static Node *count_as(Formula *formula, Sym *count, DType dtype) {
    return node_unary(formula, FN_CONVERT, dtype,
                      node_index(formula, sym_max(count, sym_int(formula->func, 1))));
}

// A follower takes its shift from its own part.
static Node *partial_of(const Splitter *splitter, Node *reduction, const Follow *follow) {
    Formula *formula = splitter->formula;
    Node *leader = follow->rule ? map_get(&splitter->partials, follow->leader) : NULL;
    if (!leader) return over_one_part(splitter, reduction, reduction->operands);
    Node *shift = follow->rule == FOLLOWS_MAXIMUM
                      ? running_shift(formula, follow, leader)
                      : node_binary(formula, FN_DIV, leader,
                                    count_as(formula, reduced_count(formula, leader), leader->dtype));
    Node *operands[2];
    for (int i = 0; i < reduction->operand_count; i++)
        operands[i] = node_replace(formula, reduction->operands[i], follow->shift, shift);
    return over_one_part(splitter, reduction, operands);
}

static Node *merge_terms(const Splitter *splitter, const Node *reduction, Node *const *terms) {
    Node like = {.kind = NODE_FOLD,
                 .dtype = reduction->dtype,
                 .combine = reduction->combine,
                 .op = reduction->op,
                 .merges_parts = true,
                 .bound = {1, {(uint8_t)splitter->part}},
                 .source = reduction->source,
                 .operand_count = reduction->op ? reduction->operand_count : 1};
    return node_rebuild(splitter->formula, &like, terms);
}

static Node *merge_follower(const Splitter *splitter, Node *sum, const Follow *follow, Node *part) {
    Formula *formula = splitter->formula;
    Node *own = map_get(&splitter->kept, follow->leader),
         *overall = map_get(&splitter->merged, follow->leader);
    if (follow->rule == FOLLOWS_MAXIMUM) {
        Node *term = rescaled(formula, follow, part, own, overall);
        return restore_nan(formula, follow, merge_terms(splitter, sum, &term), overall);
    }
    Node *count = count_as(formula, reduced_count(formula, map_get(&splitter->partials, sum)), sum->dtype);
    Node *whole = count_as(formula, reduced_count(formula, sum), sum->dtype);
    Node *offset = node_binary(formula, FN_SUB, node_binary(formula, FN_DIV, own, count),
                               node_binary(formula, FN_DIV, overall, whole));
    // The parts' sums are nearly equal, so their total drifts. The offsets' own mean is that drift.
    Node *excess = node_binary(formula, FN_MUL, offset, count);
    offset = node_binary(formula, FN_SUB, offset,
                         node_binary(formula, FN_DIV, merge_terms(splitter, sum, &excess), whole));
    Node *term =
        node_binary(formula, FN_ADD, part,
                    node_binary(formula, FN_MUL, node_binary(formula, FN_MUL, offset, offset), count));
    return merge_terms(splitter, sum, &term);
}

static void split_one(Splitter *splitter, Node *reduction) {
    Formula *formula = splitter->formula;
    Context *context = formula->func->context;
    Follow follow = find_follow(formula, reduction);
    Node *partial = partial_of(splitter, reduction, &follow);
    Node **terms = (Node **)context_copy(context, (void *)reduction->operands,
                                         sizeof(Node *) * (size_t)reduction->operand_count);
    for (int i = 0; i < term_count(reduction); i++)
        terms[i] = keep_in_workspace(splitter, node_part(formula, partial, i),
                                     reduction->free | axis_bit(splitter->part), reduction->source);
    bool follows = follow.rule && map_get(&splitter->partials, follow.leader);
    map_put(context, &splitter->partials, reduction, partial);
    map_put(context, &splitter->kept, reduction, terms[0]);
    map_put(context, &splitter->merged, reduction,
            follows ? merge_follower(splitter, reduction, &follow, terms[0])
                    : merge_terms(splitter, reduction, terms));
}

static void launch_stores(Splitter *splitter) {
    emit_launch(splitter->formula, &splitter->stores, splitter->block);
    splitter->stores = (Sinks){0};
}

// The merged results, and what is made from them alone, such as a reciprocal deviation.
static Map find_finished(const Splitter *splitter, const NodeList *mates, const NodeList *nodes) {
    Context *context = splitter->formula->func->context;
    Map finished = {0};
    FOR_EACH(mate, *mates)
        if (!(*mate)->op) map_put(context, &finished, map_get(&splitter->merged, *mate), *mate);
    FOR_EACH(item, *nodes) {
        Node *node = *item, *mate = NULL;
        bool is_plain = node->kind == NODE_MAP && node->dtype == dtype_wide(node->dtype);
        for (int i = 0; i < node->operand_count && is_plain; i++) {
            Node *behind = map_get(&finished, node->operands[i]);
            is_plain = behind || (!node->operands[i]->free && !node->operands[i]->has_fold);
            if (behind) mate = behind;
        }
        if (is_plain && mate) map_put(context, &finished, node, mate);
    }
    return finished;
}

// Merging a row of parts is too much to repeat in every tile down the columns.
static void keep_merged_results(Splitter *splitter, const NodeList *mates, Sinks *rest) {
    Formula *formula = splitter->formula;
    NodeList nodes = sink_nodes(formula, rest);
    Map finished = find_finished(splitter, mates, &nodes), kept = {0};
    FOR_EACH(user, nodes)
        for (int i = 0; i < (*user)->operand_count && !map_get(&finished, *user); i++) {
            Node *node = (*user)->operands[i], *mate = map_get(&finished, node);
            if (mate && !map_get(&kept, node) && !has_axis((*user)->free, splitter->part))
                map_put(formula->func->context, &kept, node,
                        keep_in_workspace(splitter, node, node->free, mate->source));
        }
    if (splitter->stores.count) launch_stores(splitter);
    *rest = sinks_rewrite(formula, rest, &kept, NULL);
}

// The outermost axis whose parts can fill a GPU; failing that, the outermost that is not short.
static int place_to_split(Formula *formula, const Schedule *schedule, const Node *reduction) {
    enum { SHORT = 7 };
    const AxisList *bound = &reduction->bound;
    bool asks = bound->count > 1 && !has_products(schedule) && formula->func->target->kind != TARGET_CPU;
    Appetite appetite = appetite_of(formula, schedule);
    Sym *blocks = block_count(formula, schedule, appetite, reduction->free & axis_set(&schedule->grid));
    for (int place = 0; place < bound->count && asks; place++)
        if (assume_at_least(sym_mul(blocks, formula->axes[bound->ids[place]].length), appetite.blocks))
            return place;
    // A product loops over the axes of a window, so parts of those leave its depth whole.
    for (int place = 0; place < bound->count && bound->count > 1 && reduction->kind == NODE_PRODUCT; place++)
        if (has_axis(reduction->slides, bound->ids[place]) &&
            assume_at_least(formula->axes[bound->ids[place]].length, SHORT + 1))
            return place;
    int place = 0;
    while (place + 1 < bound->count && assume_at_most(formula->axes[bound->ids[place]].length, SHORT))
        place++;
    return place;
}

static bool choose_parts(Splitter *splitter, const Schedule *schedule, const Node *reduction) {
    enum { ALIGNMENT = 64 };
    Formula *formula = splitter->formula;
    Func *func = formula->func;
    Appetite appetite = appetite_of(formula, schedule);
    if (formula->axis_count == MAX_AXES || count_axes(reduction->free) >= MAX_RANK) return false;
    int place = place_to_split(formula, schedule, reduction);
    splitter->axis = reduction->bound.ids[place];
    Sym *one = sym_int(func, 1), *length = formula->axes[splitter->axis].length;
    // Once there are parts to share out, a product can afford its faster, larger tiles.
    if (has_products(schedule)) appetite.rows *= 2, appetite.columns *= 2;
    Sym *blocks =
        sym_max(block_count(formula, schedule, appetite, reduction->free & axis_set(&schedule->grid)), one);
    Sym *most =
        sym_floor_div(point_count(formula, bound_axes(reduction)), sym_int(func, appetite.least_terms));
    Sym *wanted =
        sym_min(sym_floor_div(sym_int(func, min_i64(2 * appetite.blocks, MAX_PARTS)), blocks), most);
    int64_t unit = place + 1 == reduction->bound.count ? min_i64(ALIGNMENT, appetite.least_terms) : 1;
    Sym *size = sym_scale(sym_max(sym_ceil_div(length, sym_scale(sym_max(wanted, one), unit)), one), unit);
    Sym *count = sym_min(sym_ceil_div(length, size), sym_int(func, min_i64(2 * appetite.blocks, MAX_PARTS)));
    splitter->part = formula_axis(formula, count, ~(AxisSet)0);
    splitter->low = sym_mul(formula->axes[splitter->part].variable, size);
    splitter->high = sym_min(sym_add(splitter->low, size), length);
    return true;
}

static bool holds_scan(Formula *formula, const NodeList *mates) {
    NodeList nodes = nodes_under(formula, *mates, NULL);
    FOR_EACH(node, nodes)
        if (is_ordering(*node) || (*node)->kind == NODE_ATOMIC) return true;
    return false;
}

static bool split_mates(Formula *formula, const Schedule *schedule, const NodeList *mates, Block *block,
                        Sinks *rest) {
    Splitter splitter = {.formula = formula,
                         .block = block,
                         .parts_are_rows = has_products(schedule) || runs_down_columns(schedule)};
    if (holds_scan(formula, mates) || !choose_parts(&splitter, schedule, mates->items[0])) return false;
    FOR_EACH(mate, *mates) split_one(&splitter, *mate);
    launch_stores(&splitter);
    bool keeps = runs_down_columns(schedule) && !has_products(schedule) && inner_sink_axes(schedule);
    *rest = sinks_rewrite(formula, &schedule->sinks, &splitter.merged, NULL);
    if (keeps) keep_merged_results(&splitter, mates, rest);
    return true;
}

// The axes of a fold whose terms are better made by a launch of their own, as the rows of a mean loss are.
static AxisSet axes_to_peel(Formula *formula, const Schedule *schedule, const Node *fold,
                            const NodeList *nested) {
    AxisSet kept = nested->count ? bound_axes(fold) : 0;
    bool pays = !is_long(formula, schedule, bound_axes(fold));
    FOR_EACH(node, *nested) kept &= (*node)->free;
    FOR_EACH(node, *nested) {
        if ((*node)->kind != NODE_PRODUCT) continue;
        if ((product_side(*node, 0) | product_side(*node, 1)) & fold->free) return 0;
        if (product_side(*node, 0) & kept) kept &= ~product_side(*node, 1);
        pays = true;
    }
    return pays ? kept : 0;
}

static void peel(Formula *formula, const Schedule *schedule, Node *fold, AxisSet kept, Block *block,
                 Sinks *rest) {
    Splitter splitter = {.formula = formula, .block = block};
    Node inner = *fold, outer = *fold;
    inner.bound = axes_within(&fold->bound, ~kept);
    outer.bound = axes_within(&fold->bound, kept);
    Node *term = inner.bound.count ? node_rebuild(formula, &inner, fold->operands) : fold->operands[0];
    term = keep_in_workspace(&splitter, term, fold->free | kept, fold->source);
    splitter.stores.items->tensor->op->message =
        "its terms take a launch of their own, which fills the machine";
    emit_launches(formula, &splitter.stores, block);
    map_put(formula->func->context, &splitter.merged, fold, node_rebuild(formula, &outer, &term));
    *rest = sinks_rewrite(formula, &schedule->sinks, &splitter.merged, NULL);
}

static const char TOO_FEW_BLOCKS[] = "keeping it in the same launch would leave too few blocks";

static bool is_used_beside(Formula *formula, const Schedule *schedule, const Node *fold, const Node *node) {
    NodeList around =
        nodes_under(formula, sink_roots(formula, schedule->sinks.items, schedule->sinks.count), fold);
    return node_list_has(&around, node);
}

// A sum that the rest needs too would be made again, and perhaps added up in another order. Then y - min(y)
// could be negative.
static Node *sum_shared_with_extreme(Formula *formula, const Schedule *schedule, const NodeList *mates) {
    FOR_EACH(mate, *mates) {
        if ((*mate)->combine != COMBINE_MAX && (*mate)->combine != COMBINE_MIN) continue;
        NodeList nested = nested_work(formula, *mate);
        for (int i = nested.count - 1; i >= 0; i--) {
            Node *sum = nested.items[i];
            if (sum->kind == NODE_FOLD && is_sum(sum) && dtype_is_float(sum->dtype) &&
                is_used_beside(formula, schedule, *mate, sum))
                return sum;
        }
    }
    return NULL;
}

static bool spread(Formula *formula, const Schedule *schedule, const NodeList *mates, Block *block,
                   Sinks *rest) {
    Node *fold = mates->items[0], *shared = sum_shared_with_extreme(formula, schedule, mates);
    if (shared) request_cut_near(formula, shared, TOO_FEW_BLOCKS);
    if (formula->cut.value) return true;
    int nesting = 0;
    FOR_EACH(mate, *mates)
        if (nested_work(formula, *mate).count && !nesting++) fold = *mate;
    NodeList nested = nested_work(formula, fold);
    AxisSet kept = axes_to_peel(formula, schedule, fold, &nested);
    if (!kept)
        return is_long(formula, schedule, bound_axes(fold)) &&
               split_mates(formula, schedule, mates, block, rest);
    // A product that the rest needs too would be made again, and perhaps added up in another order.
    bool is_private = nesting == 1;
    FOR_EACH(node, nested)
        is_private &= (*node)->kind != NODE_PRODUCT || !is_used_beside(formula, schedule, fold, *node);
    if (is_private && fold->kind == NODE_FOLD && !fold->op && count_axes(fold->free | kept) <= MAX_RANK)
        peel(formula, schedule, fold, kept, block, rest);
    else
        request_cut_near(formula, nested.items[nested.count - 1], TOO_FEW_BLOCKS);
    return true;
}

bool split_reductions(Formula *formula, const Schedule *schedule, Block *block, Sinks *rest) {
    NodeList folds = outermost_folds(formula, schedule);
    FOR_EACH(item, folds) {
        Node *fold = *item;
        bool narrows_grid = inner_sink_axes(schedule) & ~schedule->scanned & ~fold->free;
        if (takes_long(formula, schedule, fold) &&
            !fills_machine(formula, schedule, fold->free & ~schedule->required)) {
            NodeList mates = loop_mates(formula, fold, &folds);
            if (spread(formula, schedule, &mates, block, rest)) return rest->items != schedule->sinks.items;
        }
        if (narrows_grid) {
            request_cut_near(formula, fold, TOO_FEW_BLOCKS);
            return false;
        }
    }
    return false;
}
