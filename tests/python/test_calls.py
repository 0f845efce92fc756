"""Calling graphs on the arrays of NumPy, PyTorch and JAX, and the jit decorator."""

import collections
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import braze

SCALE = "input x: f32[B, N]\nscalar t: f32\noutput y = x * t"
IN_PLACE = "input x: f32[B, N]\ny = x + 1\noutput y into x"


def compiled(text):
    return braze.compile(braze.Graph.parse(text))


class Foreign:
    """An array of an unknown framework that speaks DLPack 0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_results_have_the_type_of_the_first_input():
    import jax.numpy as jnp

    scale, data = compiled(SCALE), [[1.0, 2.0], [3.0, 4.0]]
    for x in (np.array(data, np.float32), torch.tensor(data), jnp.array(data)):
        y = scale(x.T, scalars={"t": 2})
        assert type(y) is type(x)
        assert y.tolist() == [[2, 6], [4, 8]]


def test_any_producer_works_and_any_consumer_shares_the_result(device):
    y = compiled(SCALE)(Foreign(torch.ones(2, 3, device=device)), scalars={"t": 2.5})
    assert (type(y), y.shape, y.dtype) == (braze.Array, (2, 3), braze.f32)
    first, second, copy = (
        torch.from_dlpack(y),
        torch.from_dlpack(y),
        torch.from_dlpack(y, copy=True),
    )
    del y
    assert first.data_ptr() == second.data_ptr() != copy.data_ptr()
    assert first.tolist() == copy.tolist() == [[2.5] * 3] * 2


DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"


@pytest.mark.parametrize("name", DTYPES.split())
def test_every_dtype_goes_in_and_out(name, device):
    x = torch.tensor([1, 0, 100]).to(device, getattr(torch, name))
    y = braze.jit(lambda x: x[::-1])(x)
    assert (y.dtype, y.device, y.tolist()) == (x.dtype, x.device, x.tolist()[::-1])


def test_numpy_views_are_read_and_written_where_they_lie():
    whole = np.zeros((4, 6), np.float32)
    view = whole[::-2, 1::2]
    assert compiled(IN_PLACE)(view) is view
    assert whole.sum() == view.sum() == 6


def test_run_writes_to_strided_outputs_and_names_its_launches(device):
    x, y, launched = torch.randn(3, 5, device=device), torch.zeros(5, 3, device=device), []
    compiled(SCALE).run([x], [y.T], scalars={"t": 2}, launched=launched)
    assert torch.equal(y.T, x * 2)
    assert len(launched) == 1


def test_empty_and_rank_zero_tensors(device):
    total = braze.jit(lambda x: (braze.sum(x), x + 1))
    nothing, empty = total(torch.ones(0, 3, device=device))
    assert (nothing.item(), empty.shape) == (0, (0, 3))
    assert [each.item() for each in total(torch.tensor(2.0, device=device))] == [2, 3]


def test_a_graph_without_inputs_takes_its_sizes_and_device_from_the_call(device):
    result = compiled("size K\noutput y = iota([K], 0, i32)")(sizes={"K": 3}, device=device)
    assert torch.equal(torch.from_dlpack(result), torch.arange(3, device=device).int())


def test_read_only_arrays_are_read_and_never_written():
    import jax.numpy as jnp

    frozen = np.broadcast_to(np.float32(1), (2, 2))
    assert compiled(SCALE)(frozen, scalars={"t": 3}).sum() == 12
    for x in (frozen, jnp.ones((2, 2))):
        with pytest.raises(braze.Error, match="goes into input x, which is read-only"):
            compiled(IN_PLACE)(x)
        with pytest.raises(braze.Error, match="output y is read-only"):
            compiled(SCALE).run([torch.ones(2, 2)], [x], scalars={"t": 3})


@pytest.mark.parametrize(
    ("inputs", "scalars", "message"),
    [
        ([], {"t": 1}, "the graph has 1 input, but the call passes 0"),
        ([[1.0]], {"t": 1}, "input x: expected an array with __dlpack__, got list"),
        ([np.ones((2, 2))], {"t": 1}, r"input x: expected f32, but got f64\[2, 2\]"),
        ([np.ones((2, 2), np.complex64)], {"t": 1}, "input x: Braze has no dtype"),
        ([np.ones((1,) * 9, np.float32)], {"t": 1}, "input x: .*8"),
        ([torch.ones(2, 2)], {"t": "hot"}, "scalar t: expected a number, got str"),
        ([torch.ones(2, 2)], {}, "scalar t"),
        ([torch.ones(2, 2, requires_grad=True)], {"t": 1}, "input x: it requires a gradient"),
        ([torch.ones(2, 2, dtype=torch.cfloat).conj().imag], {"t": 1}, "resolve_neg"),
    ],
)
def test_a_wrong_call_is_an_error_that_names_the_cause(inputs, scalars, message):
    with pytest.raises(braze.Error, match=message):
        compiled(SCALE)(*inputs, scalars=scalars)


def test_numpy_cannot_receive_bf16():
    with pytest.raises(braze.Error, match="bf16, which NumPy lacks"):
        braze.jit(lambda x: braze.cast(x, braze.bf16))(np.ones(2))


def test_a_bad_index_is_pythons_index_error_too(device):
    with pytest.raises(IndexError, match="take") as caught:
        braze.jit(lambda x, i: x[i])(torch.ones(3, device=device), torch.tensor([3], device=device))
        braze.synchronize(device)
    assert isinstance(caught.value, braze.Error)


def test_a_call_keeps_no_input_and_its_result_outlives_the_graph():
    x = np.ones((2, 2), np.float32)
    alive = weakref.ref(x)
    y = compiled(SCALE)(x, scalars={"t": 2})
    del x
    gc.collect()
    braze.clear_memory_caches()
    y += 1
    assert alive() is None and y.sum() == 12


def test_the_reference_and_the_dumps():
    graph, x = braze.Graph.parse(SCALE), np.ones((2, 3), np.float32)
    assert braze.run_reference(graph, x, scalars={"t": 2}).sum() == 12
    assert "__global__" in braze.compile(graph).dump("cuda", sizes={"B": 64, "N": 64})
    assert len(braze.compile(graph).dump("schedule", x).splitlines()) == 1


def test_explain_speaks_of_the_arrays_and_the_target():
    fused, x = braze.compile(braze.Graph.parse(SCALE)), np.ones((20, 30), np.float32)
    assert "B=20 N=30" in fused.explain(x)
    assert "occupancy" in fused.explain(sizes={"B": 64, "N": 64}, target="h100")
    assert "<svg" in fused.dump("html", x)


def test_a_dump_records_that_the_graph_is_autotuned(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_DUMP_DIR", str(tmp_path))
    fused = braze.compile(braze.Graph.parse(SCALE), autotune=True)
    assert fused(np.ones((2, 3), np.float32), scalars={"t": 2}).sum() == 12
    [call] = tmp_path.glob("*/call.json")
    assert '"autotune": true' in call.read_text()


def test_jit_traces_once_for_all_sizes_and_floats(device):
    traces = []

    @braze.jit
    def tempered(x, t, *, axis):
        traces.append(axis)
        return braze.softmax(x / t, axis)

    for shape, t, axis in [((2, 3), 0.5, 1), ((7, 9), 2.0, 1), ((4, 4), 1.0, 0), ((3, 2), 3.0, 0)]:
        x = torch.randn(shape, device=device)
        torch.testing.assert_close(tempered(x, t, axis=axis), torch.softmax(x / t, axis))
    assert traces == [1, 0]
    assert (tempered.__name__, len(tempered.compiled)) == ("tempered", 2)


def test_jit_tells_apart_dtypes_ranks_ones_and_the_types_of_constants():
    add = braze.jit(lambda a, b: a + b)
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    for b in (a, a[:1], a[:, :1], a[0], a.astype(np.float64)):
        np.testing.assert_array_equal(add(a, b), a + b, strict=True)
    assert [add(a > 0, b).dtype for b in (True, 1, 1.0)] == [np.bool_, np.int64, np.float32]
    with pytest.raises(braze.Error, match="must agree"):
        add(a, a.T)
    with pytest.raises(TypeError, match=r"must be an array.*'list'"):
        add(a, [1, 2, 3])


def test_jit_keeps_the_form_of_results_and_nests():
    pair = collections.namedtuple("pair", "low high")
    double = braze.jit(lambda x: x * 2)
    x = np.array([1.0, 2.0])
    assert braze.jit(lambda x: pair(braze.min(x), braze.max(double(x))))(x) == pair(1, 4)
    assert braze.jit(lambda x: {"total": braze.sum(x)})(x) == {"total": 3}
    assert braze.jit(lambda x: [braze.sum(x * braze.iota(x.graph, x.shape, 0, x.dtype))])(x) == [2]
    with pytest.raises(braze.Error, match="expected a value as a result, got NoneType"):
        braze.jit(lambda x: None)(x)


def test_threads_share_a_function(device):
    square = braze.jit(lambda x: braze.sum(x * x))
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: square(torch.full((n,), 2.0, device=device)), range(64))
        assert [total.item() for total in totals] == [4.0 * n for n in range(64)]


def test_a_call_releases_the_gil():
    increment, x = compiled(IN_PLACE), np.zeros((512, 512), np.float32)
    seen, gate = [], threading.Event()
    other = threading.Thread(target=lambda: gate.wait() and seen.append(True))
    other.start()
    increment(x)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on, only a call that gives up the GIL lets it run.
    try:
        gate.set()
        assert any(increment(x) is x and seen for _ in range(10000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_package_needs_no_framework_and_has_the_command():
    check = "import braze, sys; assert not {'torch', 'numpy', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
    version = subprocess.check_output([sys.executable, "-m", "braze", "--version"], text=True)
    assert braze.__version__ in version
