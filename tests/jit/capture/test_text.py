"""Formatting and printing."""

import contextlib

import numpy as np
from language import Point, Vector, matches_eager
from trial import table

import oarlock as paddle

PROGRAMS, program = table()


@program
def strings(x):
    v = float(x[0])
    text = f"{v:.2f}|{x[1].item():>8}|{len(x)!r}" + "%d %s" % (int(v), "a") + "{:.1f}".format(v)  # noqa: UP031, UP032
    return text, str(int(v)), text.split("|")[0], ", ".join(f"{float(v):.1f}" for v in x), len(text)


@program
def printing(x):
    print("start", x.shape, sep=":")
    for at, v in enumerate(x):
        if v > 0:
            print(f"{at} is {v.item():.2f}", end=";")
    while x.abs().sum() > 2:
        x = x / 2
        print(x, [x.sum()], {"n": float(x[0])})
    return x


@program
def printing_what_changes_later(x):
    items, y = [1], x.detach() * 1
    print(items, y)
    items.append(2)
    y[0] = 7
    print(items, y, f"{x[0]}", f"{x=}")
    return y


@program
def text_built_in_a_loop(x):
    text = ""
    while x.abs().sum() > 1:
        x, text = x / 2, text + ("+" if x[1] > 0 else "-")
    return text, text == "++", "-" in text


@program
def text_of_layers_and_dtypes(x):
    old = "%s" % Vector(x), "{0.v.shape}".format(Vector(x))  # noqa: UP030, UP031, UP032
    return x, old, str(paddle.nn.ReLU()), str(x.dtype), f"{x.shape}", str(Point(1))


@program
def printing_while_redirected(x):
    with contextlib.redirect_stdout(None):
        print("hidden")
    print("shown")
    return x


@program
def printing_an_array_that_changes_later(x):
    counts = np.zeros(2)
    print(counts, [counts])
    counts[0] = 1
    return x, counts


@program
def run_time_objects_changed_in_place(x):
    words = alias = f"{float(x[0])} a".split()
    words += ["z"]
    return x, alias


test_program_matches_eager = matches_eager(PROGRAMS)
