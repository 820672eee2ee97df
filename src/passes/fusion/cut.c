// Chooses which value goes through memory when a costly node cannot stay in a group.
//
// The node itself would do, but its elementwise users can often move with it. Storing after them writes
// fewer bytes, and gives a following matrix product an operand that it can load directly.
#include "passes/fusion/formula.h"

void request_cut(Formula *formula, Value *value, const char *reason) {
    REQUIRE(formula->func->context, value != NULL);
    if (!formula->cut.value) formula->cut = (Cut){value, reason};
}

bool is_the_stored_value(const Formula *formula, const Value *value) {
    FOR_EACH(sink, formula->sinks) {
        const Value *stored = sink->store ? access_value(sink->store) : NULL;
        if (!stored || stored->origin != ORIGIN_RESULT || stored->op != value->op) return false;
    }
    return true;
}

static bool is_product_operand(const NodeList *nodes, const Node *operand) {
    FOR_EACH(node, *nodes)
        if ((*node)->kind == NODE_PRODUCT &&
            ((*node)->operands[0] == operand || (*node)->operands[1] == operand))
            return true;
    return false;
}

// Whether `user` varies as `costly` does, with nothing but maps between them.
static bool maps_from(Formula *formula, Node *user, const Node *costly, Map *visited) {
    if (user == costly) return true;
    if ((user->kind != NODE_MAP && user->kind != NODE_PART) || user->free != costly->free ||
        map_get(visited, user))
        return false;
    map_put(formula->func->context, visited, user, user);
    for (int i = 0; i < user->operand_count; i++)
        if (maps_from(formula, user->operands[i], costly, visited)) return true;
    return false;
}

bool is_only_way_to(Formula *formula, Node *user, const Node *node) {
    NodeList around =
        nodes_under(formula, sink_roots(formula, formula->sinks.items, formula->sinks.count), user);
    return !node_list_has(&around, node) && node_reaches(formula, user, node);
}

void request_cut_near(Formula *formula, const Node *costly, const char *reason) {
    NodeList roots = sink_roots(formula, formula->sinks.items, formula->sinks.count);
    NodeList nodes = nodes_under(formula, roots, NULL);
    FOR_EACH(node, nodes)
        if ((*node)->source == costly->source && (*node)->kind != NODE_PART) costly = *node;
    const Node *best = costly;
    FOR_EACH(item, nodes) {
        Node *node = *item;
        if (node->kind != NODE_MAP || !node->source || node_list_has(&roots, node) || node->id < costly->id)
            continue;
        // The store of a 4-bit value widens it, so it would be chosen again in that store's own launch.
        if (dtype_bits(node->dtype) == 4) continue;
        bool is_operand = is_product_operand(&nodes, node);
        bool is_cheaper =
            dtype_bytes(node->dtype) <= dtype_bytes(best->dtype) &&
            maps_from(formula, node, costly, &(Map){0}) &&
            is_within_size(shape_size(formula->func, &node->source->shape), &costly->source->shape);
        if (!(is_operand || is_cheaper) || !set_has(formula->group->deferred, node->source)) continue;
        if (!is_only_way_to(formula, node, costly)) continue;
        best = node;
        if (is_operand) break;
    }
    if (!is_the_stored_value(formula, best->source)) request_cut(formula, best->source, reason);
}
