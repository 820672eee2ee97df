"""Makes a failing program small, by edits to its syntax tree. Tile is a subset of Python, so `ast` reads it.

Most edits give a program that is refused or that passes, and are dropped. None touches the place that a store
writes, or the loops around it, since that could make a race.
"""

import ast
import copy
import itertools

from .generate import OPTIONS_MARK, options_of

WRITERS = ("store", "atomic_")
SMALL_NUMBERS = [1, 2, 3, 8, 17, 33, 64]


def _is_writer(node):
    return isinstance(node, ast.Call) and getattr(node.func, "id", "").startswith(WRITERS)


def _kernel(tree):
    return next(node for node in tree.body if getattr(node, "decorator_list", None))


def _names_read(*nodes):
    walked = itertools.chain.from_iterable(ast.walk(node) for node in nodes if node)
    return {node.id for node in walked if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _places(node):
    """Each (container, key) that holds a statement or an expression which may be edited, outermost first."""
    for field, value in ast.iter_fields(node):
        if field in ("targets", "target", "func", "iter", "decorator_list", "returns") or isinstance(
            value, (ast.arguments, type(None))
        ):
            continue
        slots = [(value, i) for i in range(len(value))] if isinstance(value, list) else [(vars(node), field)]
        for container, key in slots[1:] if field == "args" and _is_writer(node) else slots:
            if isinstance(container[key], ast.AST):
                yield container, key
                yield from _places(container[key])


def _parts(node):
    """The expressions directly inside one."""
    if isinstance(node, ast.Call):
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        lists = [item for argument in node.args for item in getattr(argument, "elts", [])]
        return [] if _is_writer(node) else receiver + node.args + lists
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _replacements(node, function):
    if isinstance(node, ast.stmt):
        yield []
        if isinstance(node, (ast.If, ast.While, ast.For)):
            yield node.body
            if node.orelse:
                yield node.orelse
    elif isinstance(node, ast.keyword):
        yield []
    elif isinstance(node, ast.Name):
        # Whatever its definition was made from.
        for statement in ast.walk(function):
            if isinstance(statement, ast.Assign) and getattr(statement.targets[0], "id", None) == node.id:
                yield [ast.Constant(1)]
                break
    elif isinstance(node, ast.expr) and not isinstance(node, (ast.Constant, ast.Tuple, ast.List, ast.Slice)):
        yield from ([part] for part in _parts(node) if not isinstance(part, (ast.Tuple, ast.List, ast.Slice)))
        yield [ast.Constant(1)]


def _edit_places(tree):
    function = _kernel(tree)
    for container, key in list(_places(function)):
        for replacement in _replacements(container[key], function):
            yield container, key, replacement


def _edit_header(tree):
    """Fewer results, no hints, and smaller numbers in the @check."""
    function = _kernel(tree)
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "grid":
            yield from ((node.keywords, i, []) for i in range(len(node.keywords)))
    for keyword in function.decorator_list[0].keywords:
        if isinstance(keyword.value, ast.Constant) and isinstance(keyword.value.value, int):
            smaller = [number for number in SMALL_NUMBERS if number < keyword.value.value]
            yield from ((vars(keyword), "value", [ast.Constant(number)]) for number in smaller)


def _with_one_result(tree):
    function = _kernel(tree)
    for i in range(len(getattr(function.returns, "elts", []))):
        changed = copy.deepcopy(tree)
        own = _kernel(changed)
        own.returns, own.body[-1].value = own.returns.elts[i], own.body[-1].value.elts[i]
        yield changed


def _applied(tree, container, key, replacement):
    """A copy of the tree with the edit made, or None if the edit does not fit."""
    if isinstance(container, list):
        original = container[:]
        container[key : key + 1] = replacement
        changed = copy.deepcopy(tree)
        container[:] = original
        return changed
    if len(replacement) != 1:
        return None
    original, container[key] = container[key], replacement[0]
    changed = copy.deepcopy(tree)
    container[key] = original
    return changed


def _drop_unused_statements(function):
    read = _names_read(*function.body)
    dropped = False
    for node in ast.walk(function):
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if not isinstance(block, list):
                continue
            kept = [
                each
                for each in block
                if not isinstance(each, ast.Assign)
                or _names_read(each.targets[0])
                or getattr(each.targets[0], "id", "") in read
            ]
            dropped |= len(kept) < len(block)
            block[:] = kept or ([ast.Pass()] if block is node.body else [])
    return dropped


def _tidied(tree):
    """Without the names, parameters, keywords and helpers that nothing uses."""
    function = _kernel(tree)
    while _drop_unused_statements(function):
        pass
    read = _names_read(*function.body, function.returns)
    parameters = function.args.args
    for parameter in reversed(parameters[:]):
        others = _names_read(*(each.annotation for each in parameters if each is not parameter))
        solves = {name for name in _names_read(parameter.annotation) - others if name[0].isupper()}
        if parameter.arg not in read and not solves & read:
            parameters.remove(parameter)
    known = {each.arg for each in parameters} | _names_read(*(each.annotation for each in parameters))
    check = function.decorator_list[0]
    check.keywords = [each for each in check.keywords if each.arg in known | {"tol", "against"}]
    used = _names_read(*tree.body)
    tree.body = [
        node for node in tree.body if node is function or getattr(node, "name", None) in used | {None}
    ]
    return tree


def _text(tree, options):
    return (f"{OPTIONS_MARK} {' '.join(options)}\n" if options else "") + ast.unparse(tree) + "\n"


def shrink(source, still_fails, most_tries=1500):
    """The smallest program that is found for which `still_fails(source)` holds."""
    tree, options, tried = ast.parse(source), options_of(source), set()

    def accepts(candidate):
        text = _text(_tidied(candidate), options)
        if text in tried or len(tried) >= most_tries:
            return False
        tried.add(text)
        return still_fails(text)

    if options and still_fails(_text(tree, [])):
        options = []
    tree = next(filter(accepts, [*_with_one_result(tree), copy.deepcopy(tree)]), tree)
    for edits in (_edit_places, _edit_header, _edit_places):
        skipped = 0
        while edit := next(itertools.islice(edits(tree), skipped, None), None):
            candidate = _applied(tree, *edit)
            if candidate and accepts(candidate):
                tree = candidate
            elif len(tried) >= most_tries:
                break
            else:
                skipped += 1
    return _text(tree, options)
