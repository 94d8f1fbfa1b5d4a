"""Rewrites a program for a mode that cannot express it as it is. Eager mode then runs the rewritten one too."""

import ast
import re


class Inexpressible(Exception):
    """The mode has no way to run this program, for the reason given."""


def _writes(program):
    return re.search(r"\w_\(|\] [+*]?= |inplace=True|increment", program.body) is not None


class _AsFunctions(ast.NodeTransformer):
    """Control flow as a static program has it. The last statement of a block names what the block gives."""

    def _function(self, header, statements, gives):
        (function,) = ast.parse(f"def {header}: return {gives}").body
        function.body[:0] = statements
        return function

    def _given(self, statements):
        last = statements[-1] if statements else None
        if not (isinstance(last, ast.Assign) and isinstance(last.targets[0], ast.Name)):
            raise Inexpressible("it has no break and no growing list")
        return last.targets[0].id

    def visit_If(self, node):
        self.generic_visit(node)
        name = self._given(node.body)
        call = f"{name} = paddle.static.nn.cond({ast.unparse(node.test)}, first, second)"
        arms = self._function("first()", node.body, name), self._function("second()", node.orelse, name)
        return [*arms, *ast.parse(call).body]

    def visit_For(self, node):
        self.generic_visit(node)
        name, turns = self._given(node.body), ast.unparse(node.iter.args[0])
        call = f"{name} = paddle.static.nn.while_loop(lambda n, _: n > 0, turn, [{turns}, {name}])[1]"
        return [self._function(f"turn(n, {name})", node.body, f"n - 1, {name}"), *ast.parse(call).body]

    def visit_Attribute(self, node):
        """A static `shape` has -1 for an open size."""
        if node.attr != "shape" or ast.unparse(node.value) == "paddle":
            return self.generic_visit(node)
        return ast.parse(f"paddle.shape({ast.unparse(node.value)})", mode="eval").body


def for_static(program):
    """As in Paddle, static values share no memory. So if anything is written, each variable is a copy."""
    tree = ast.parse(program.body)
    for node in ast.walk(tree) if _writes(program) else ():
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            node.value = ast.parse(f"paddle.clone({ast.unparse(node.value)})", mode="eval").body
    fed = {name: x._replace(layout="dense") for name, x in program.inputs.items()}  # a feed is a dense copy
    return program._replace(body=ast.unparse(_AsFunctions().visit(tree)), inputs=fed)


def with_every_variable_returned(program):
    """A static program runs only what its fetches need, so only then does it meet every error."""
    *statements, last = ast.parse(program.body).body
    targets = [node.targets[0] for node in statements if isinstance(node, ast.Assign)]
    last.value.elts = [target for target in targets if isinstance(target, ast.Name)] + last.value.elts
    return program._replace(body="\n".join(map(ast.unparse, [*statements, last])), order=0)
