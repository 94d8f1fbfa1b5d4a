"""What the real CuPy and NVRTC can show without a driver, and that the double's checks can fail."""

import re

import numpy as np
import pytest
from gpu import double, emulation, nvrtc
from gpu.installed import check_call, real

import oarlock as paddle
from oarlock.runtime.cuda import machine
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.movement import Span


def definitions_for(program):
    """Of the kernels that `program()` loads, on a card that has none yet."""
    names, register = set(), emulation.register
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(emulation, "register", lambda source: names.update(found := register(source)) or found)
        program()
    return [emulation.DEFINITIONS[name] for name in sorted(names)]


@pytest.fixture
def fused(card):
    function = paddle.jit.to_static(lambda x, n: ((x * x + x) / x.abs().sqrt()).sum(0).cumsum(0)[n])
    return definitions_for(
        lambda: function(paddle.ones([300, 4], device="gpu"), paddle.to_tensor([1]).cuda())
    )


def test_optimised_code_neither_contracts_nor_flushes_nor_approximates(fused):
    arithmetic = set(re.findall(r"\b(?:add|sub|mul|div|sqrt|fma|mad)\.[\w.]*f32", nvrtc.to_ptx(fused)))
    assert arithmetic == {f"{name}.rn.f32" for name in ("add", "sub", "mul", "div", "sqrt")}


@pytest.mark.parametrize("architecture", ["75", "90"])
def test_loading_compiles_to_machine_code_through_the_real_cupy(architecture, fused, monkeypatch, tmp_path):
    compiler, loaded = real("cupy.cuda.compiler"), []
    # Its memo is for each device, and so needs a driver.
    monkeypatch.setattr(
        compiler, "_get_arch_for_options_for_nvrtc", lambda _: (f"-arch=sm_{architecture}", "cubin")
    )
    monkeypatch.setattr(double._Cuda, "compiler", compiler)
    monkeypatch.setattr(double.Module, "load", lambda self, cubin: loaded.append(cubin))
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(double.Module, "get_function", lambda self, name: name.encode() in loaded[0])
    found = machine.current().load({text.split()[1].removesuffix("_args"): text for text in fused})
    assert loaded[0].startswith(b"\x7fELF") and len(found) > 3 and all(found.values())


def test_the_real_launcher_takes_our_arguments(card):
    """With no kernel behind it, the launch gets as far as CUDA, which is after its arguments are converted."""
    function = real("cupy.cuda.Function").__new__(real("cupy.cuda.Function"))
    stream = real("cupy.cuda.Stream").null
    for count in (1, 33, 512):
        with pytest.raises(RuntimeError, match="(?i)cuda_?error"):
            machine.start(0).launch(function, 1, range(count), stream)
    with pytest.raises(TypeError, match="size one"):
        function((1,), (1,), (np.zeros(2),), stream=stream)


def real_array_over(array):
    """A real CuPy array with the address and type of a NumPy one. Views of it touch no memory."""
    memory = real("cupy.cuda.UnownedMemory")(array.ctypes.data, array.nbytes, array, device_id=0)
    return real("cupy.ndarray")(array.shape, array.dtype, real("cupy.cuda.MemoryPointer")(memory, 0))


def random_view(rng, x):
    way = rng.integers(3)
    if way == 0:
        return movement.transpose, {"perm": tuple(rng.permutation(x.ndim).tolist())}
    if way == 1:  # oarlock copies before any other reshape of what is not dense
        sizes = [x.size] if x.flags.c_contiguous else [size for size in x.shape if size != 1]
        sizes.insert(rng.integers(len(sizes) + 1), 1)
        return movement.reshape, {"shape": tuple(sizes) if x.size != 1 else ()}
    entries = [
        [Span(0, n), Span(n - 1, n, -1), Span(0, (n + 1) // 2, 2), n - 1 if n else Span(0, 0)]
        for n in x.shape
    ]
    return movement.window, {"window": tuple(options[rng.integers(4)] for options in entries)}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "complex128"])
@pytest.mark.parametrize("shape", [(4, 1, 3, 5), (), (3, 0, 2)])
def test_real_cupy_makes_the_views_that_numpy_does(shape, dtype, rng):
    def form(x, address):
        strides = [stride for size, stride in zip(x.shape, x.strides) if size > 1]
        return x.shape, x.dtype, x.size and (address, strides, x.flags.c_contiguous)

    for _ in range(40):
        theirs = real_array_over(ours := np.empty(shape, getattr(paddle, dtype).numpy))
        for _ in range(5):
            op, attrs = random_view(rng, ours)
            ours, theirs = op.kernel(np, ours, **attrs), op.kernel(real("cupy"), theirs, **attrs)
            assert form(theirs, theirs.data.ptr) == form(ours, ours.ctypes.data)


@pytest.mark.parametrize(
    ("path", "args", "kwargs"),
    [
        ("cupy.errstate", (), {}),
        ("cupy.argsort", (None,), {"order": None}),
        ("cupy.ndarray.get", (None,), {"wait": True}),
        ("cupy.floor", (np.complex64(1),), {}),
        ("nvmath.bindings.cublas.set_workspace", (1, 2), {}),
    ],
)
def test_a_call_that_the_real_package_would_refuse_is_refused(path, args, kwargs):
    with pytest.raises((AttributeError, TypeError, AssertionError)):
        check_call(path, args, kwargs)


def test_the_double_refuses_the_host(card):
    array = paddle.ones([2], device="gpu")._data
    for misuse in (np.asarray, np.exp, lambda x: x + np.ones(2), lambda x: np.ones(2) * x, bool, float):
        with pytest.raises(TypeError):
            misuse(array)


@pytest.mark.parametrize(
    ("statement", "message"),
    [("if (threadIdx.x) __syncthreads();", "reach a barrier"), ("a.p[threadIdx.x] = 1;", "wrote outside")],
)
def test_the_emulation_notices_a_faulty_kernel(statement, message, card):
    gpu, name = machine.start(0), f"k{len(statement)}"
    head = f'extern "C" __global__ void {name}({name}_args a)'
    definition = f"struct {name}_args {{ char* p; }};\n{head} {{ {statement} }}"
    array = gpu.empty((8,), np.dtype(np.int8))
    gpu.launch(gpu.load({name: definition})[name], 1, [array.data.ptr], gpu.stream())
    del array
    with pytest.raises(AssertionError, match=message):
        gpu.synchronize()
