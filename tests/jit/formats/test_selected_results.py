"""A result that a branch, a loop, a list or an open size selects shares the memory that it does in eager mode."""

import pytest
from models import tensor
from mutations import check, edited

import oarlock as paddle
from bits import assert_same_bits
from oarlock import jit
from oarlock.static import InputSpec

SPECS = [InputSpec([None, 4]), InputSpec([], "int64")]


def the_argument_or_not(x, n):
    return [x if n > 0 else x * 2]


def halves_in_a_loop(x, n):
    for _ in range(n):
        x = x / 2
    return [x]


def another_result(x, n):
    a, b = x.sin(), x.cos()
    return [a, b if n > 1 else a, a if n > 0 else b]


def a_view_or_not(x, n):
    return [x[1:] if n > 0 else x.sin()]


def views_in_a_loop(x, n):
    y = x
    for _ in range(n):
        y = y[:, ::-1][:, 1:]
    return [y, y.T]


def views_of_a_hidden_base(x, n):
    a, b = x.sin(), x.cos()
    if n > 0:
        y = x * 3
        a, b = y[:, :2], y[:, 1:]
    return [a, b]


def strided_or_not(x, n):
    return [x.sin().T if n > 0 else x.cos()]


def an_item(x, n):
    rows = [x[0]]
    for _ in range(n):
        rows.append(rows[-1].sin())
    return [rows[len(rows) // 2], rows[-1]]


def a_reshape_that_may_copy(x, n):
    return [x[:, :2].reshape([-1])]


def a_list(x, n):
    items = [x]
    for _ in range(n):
        items.append(x := x.sin())
        items.append(x[:, 1:])
    return items


def a_list_and_its_last_item(x, n):
    items = []
    for _ in range(n):
        items.append(x := x.sin())
    return x, items


IN_A_GRAPH = [
    the_argument_or_not,
    halves_in_a_loop,
    another_result,
    a_view_or_not,
    views_in_a_loop,
    views_of_a_hidden_base,
    strided_or_not,
    an_item,
    a_reshape_that_may_copy,
]


def reloaded(function, folder, specs=SPECS):
    jit.save(function, folder / "model", specs)
    return jit.load(folder / "model", backend="reference")


def observed(function, rows, n):
    """The results, which are one object, and a gradient; then what a write to each result reaches."""
    leaf = tensor(rows, 4, stop_gradient=False)
    results = function(x := leaf * 3, paddle.to_tensor(n))
    results = [x, *(results if type(results) is list else [results[0], *results[1]])]
    seen = [[(y.clone(), [y is other for other in results], y.is_contiguous()) for y in results]]
    seen.append(paddle.grad(sum((y * (y + 0.1)).sum() for y in results), leaf))
    for y in results:
        with paddle.no_grad():
            y.add_(paddle.ones([]))
        seen.append([other.clone() for other in results])
    return seen


def assert_alike(actual, expected, function):
    for rows in (1, 3) if function is a_reshape_that_may_copy else (3,):
        for n in range(3):
            assert_same_bits(observed(actual, rows, n), observed(expected, rows, n))


@pytest.mark.parametrize("function", [*IN_A_GRAPH, a_list, a_list_and_its_last_item])
def test_a_loaded_model_shares_what_its_source_does(function, tmp_path):
    assert_alike(reloaded(function, tmp_path), function, function)


CALLERS = {
    "as it is": lambda model, x, n: model(x, n),
    "on a view": lambda model, x, n: model(x[::-1], n),
    "twice": lambda model, x, n: model(x, n) + model(x, 2 - n),
}


@pytest.mark.parametrize("function", IN_A_GRAPH)
@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("how", ["captured", "saved again"])
def test_so_does_a_function_that_calls_one(function, caller, how, tmp_path):
    loaded, call = reloaded(function, tmp_path), CALLERS[caller]

    def outer(x, n):
        return call(loaded, x, n)

    if how == "captured":
        actual = jit.to_static(outer, SPECS, backend="reference", full_graph=True)
    else:
        actual = reloaded(outer, tmp_path)
    assert_alike(actual, lambda x, n: call(function, x, n), function)


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("function", IN_A_GRAPH)
@pytest.mark.parametrize("written", ["result", "argument"])
def test_a_captured_write_reaches_what_it_does_in_eager_mode(function, written, tmp_path):
    def writing(model):
        def outer(x, n):
            results = model(x := x * 1, n)
            (results[0] if written == "result" else x).scale_(2)
            return [y * 1 for y in (x, *results)]

        return outer

    captured = jit.to_static(writing(reloaded(function, tmp_path)), backend="reference")
    for n in map(paddle.to_tensor, range(3)):
        assert_same_bits(captured(tensor(3, 4), n), writing(function)(tensor(3, 4), n))


def _window(link):
    return link["steps"][0]["attrs"]["window"]


LIES = {
    "a slice that leaves its base": lambda links: [_window(link)[0].__setitem__(0, 2) for link in links],
    "a shorter slice": lambda links: [_window(link)[1].__setitem__(1, 3) for link in links],
    "another base": lambda links: [link["shape"].__setitem__(1, 5) for link in links],
    "too many numbers": lambda links: [
        link.update(numbers=link["numbers"] - 1 or 9, shape=[3, 4], steps=[]) for link in links
    ],
}


@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize("captured", [False, True])
def test_a_lineage_that_a_file_makes_up_is_not_followed(lie, captured, tmp_path):
    jit.save(a_view_or_not, tmp_path / "model", SPECS)
    path = tmp_path / "model.oarlock.safetensors"
    edit = lambda model: LIES[lie](model["functions"]["forward"]["eval"]["selection"]["links"])
    path.write_bytes(edited(path.read_bytes(), edit))
    loaded = jit.load(path, backend="reference")
    call = jit.to_static(lambda x, n: loaded(x, n), SPECS, backend="reference") if captured else loaded
    with pytest.raises(ValueError, match="share memory, but their types do not fit"):
        call(tensor(3, 4), paddle.to_tensor(1))


@pytest.mark.parametrize("function", [views_in_a_loop, a_list])
def test_a_file_with_a_selection_can_be_edited_at_random(function, tmp_path):
    jit.save(function, tmp_path / "model", SPECS)
    content, call = (tmp_path / "model.oarlock.safetensors").read_bytes(), (tensor(3, 4), paddle.to_tensor(2))
    assert {check(seed, content, call, compiles=False) for seed in range(100)} >= {"refused", "ran"}
