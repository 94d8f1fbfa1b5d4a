"""Makes a failing program smaller for as long as it fails in the same way."""

import ast


def _edits(node):
    """Each way to simplify one of the node's fields, as `(field, value)`."""
    for field, value in ast.iter_fields(node):
        if isinstance(value, list):
            for at, item in enumerate(value):
                if field in ("body", "orelse", "elts", "keywords") and not isinstance(item, ast.Return):
                    for inner in ([], getattr(item, "body", None), getattr(item, "orelse", None)):
                        if isinstance(inner, list):
                            yield field, value[:at] + inner + value[at + 1 :]
        elif field == "value" and isinstance(node, ast.Assign):
            for part in list(ast.walk(value))[1:]:
                if isinstance(part, ast.BinOp) or (isinstance(part, ast.Name) and part.id[0] in "xv"):
                    yield field, part


def _bodies(body):
    tree = ast.parse(body)
    for name in dict.fromkeys(node.targets[0].id for node in tree.body if _names_a_value(node)):
        at = max(
            at for at, node in enumerate(tree.body) if _names_a_value(node) and node.targets[0].id == name
        )
        yield "\n".join([*map(ast.unparse, tree.body[: at + 1]), f"return [{name}]"])
    for node in ast.walk(tree):
        for field, value in list(_edits(node)):
            before = getattr(node, field)
            setattr(node, field, value)
            yield ast.unparse(tree)
            setattr(node, field, before)


def _names_a_value(node):
    return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)


def _simpler(program):
    if len(program.modes) > 1:
        yield from (program._replace(modes=(mode,)) for mode in program.modes)
    yield from (program._replace(order=order) for order in range(program.order))
    yield program._replace(resized={})
    yield program._replace(summed=False)
    yield program._replace(low_thresholds=False)
    yield program._replace(reused=False)
    for line in program.afterwards.splitlines(keepends=True):
        yield program._replace(afterwards=program.afterwards.replace(line, "", 1))
    for body in _bodies(program.body):
        try:
            names = [node for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)]
        except SyntaxError:  # an empty block
            continue
        used, bound = (
            {name.id for name in names},
            {name.id for name in names if isinstance(name.ctx, ast.Store)},
        )
        if len(body) < len(program.body) and all(name in bound for name in used if name[0] == "v"):
            yield program._replace(body=body, inputs={k: x for k, x in program.inputs.items() if k in used})
    for name, x in program.inputs.items():
        values = "plain" if isinstance(x.values, str) else x.values
        for change in ({"layout": "dense", "values": values}, {"needs_grad": False}, {"passed": ""}):
            yield program._replace(inputs=program.inputs | {name: x._replace(**change)})


def shrink(program, still_fails):
    tried = {repr(program)}
    while True:
        for candidate in _simpler(program):
            if repr(candidate) not in tried and (tried.add(repr(candidate)) or still_fails(candidate)):
                program = candidate
                break
        else:
            return program
