"""Calls on GPU arrays that offer DLPack's exchange API, as PyTorch's do, on the simulated driver.

That driver runs queued work only when a wait depends on it, so work on a wrong stream gives NaN.
PyTorch itself cannot run on it.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_int64, c_size_t, c_void_p, py_object

import numpy as np

import braze

CUDA, FLOAT32, NON_BLOCKING = 2, 2 | 32 << 8 | 1 << 16, 1
driver = ctypes.CDLL("libcuda.so.1")


def cuda(name, *args):
    assert getattr(driver, name)(*args) == 0, name


def made_by(name, *args):
    cuda(name, byref(handle := c_void_p()), *args)
    return handle


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int) for name in ("device_type", "device", "rank", "dtype")),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_size_t),
    )


class Managed(ctypes.Structure):
    _fields_ = (
        ("version", c_int * 2),
        ("context", c_void_p),
        ("deleter", CFUNCTYPE(None, c_void_p)),
        ("flags", c_size_t),
        ("tensor", Tensor),
    )


Deleter = dict(Managed._fields_)["deleter"]
cuda("cuInit", 0)
cuda("cuCtxSetCurrent", made_by("cuDevicePrimaryCtxRetain", 0))
current, other = (made_by("cuStreamCreate", NON_BLOCKING) for _ in range(2))
# As in a caching allocator, a freed block stays valid for the work that is queued.
spare = [made_by("cuMemAlloc_v2", c_size_t(1 << 16)).value for _ in range(12)]
lent = {}
free = Deleter(lent.pop)


@CFUNCTYPE(c_int, POINTER(Tensor), POINTER(c_void_p), c_void_p, c_void_p)
def allocate(prototype, result, context, set_error):
    managed = Managed(deleter=free, tensor=prototype[0])
    managed.tensor.data = spare.pop()
    result[0] = ctypes.addressof(managed)
    lent[result[0]] = managed
    return 0


@CFUNCTYPE(c_int, POINTER(Managed), POINTER(py_object))
def wrap(managed, result):
    result[0] = array = Array(managed[0].tensor, lambda: managed[0].deleter(managed))
    ctypes.pythonapi.Py_IncRef(py_object(array))
    return 0


@CFUNCTYPE(c_int, py_object, POINTER(Tensor))
def view(array, result):
    result[0] = array.tensor
    return 0


@CFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))
def current_stream(device_type, device, result):
    result[0] = current
    return 0


functions = [ctypes.cast(each, c_void_p) for each in (allocate, None, wrap, view, current_stream)]
table = (c_void_p * 7)(1, None, *functions)  # Version 1.0, and no older one.
name = b"dlpack_exchange_api"
ctypes.pythonapi.PyCapsule_New.restype = py_object


class Array:
    __dlpack__ = None
    __dlpack_c_exchange_api__ = ctypes.pythonapi.PyCapsule_New(table, name, None)

    def __init__(self, tensor, release=lambda: None):
        self.tensor, self.release = tensor, release

    def __del__(self):
        self.release()


def upload(host, stream):
    data = spare.pop()
    source, size = c_void_p(host.ctypes.data), c_size_t(host.nbytes)
    cuda("cuMemcpyHtoDAsync_v2", c_void_p(data), source, size, stream)
    return Array(Tensor(data, CUDA, 0, 1, FLOAT32, (c_int64 * 1)(host.size)))


def download(array, stream):
    host = np.empty(array.tensor.shape[0], np.float32)
    target, size = c_void_p(host.ctypes.data), c_size_t(host.nbytes)
    cuda("cuMemcpyDtoHAsync_v2", target, c_void_p(array.tensor.data), size, stream)
    cuda("cuStreamSynchronize", stream)
    return host


def main():
    # Two kernels, with a temporary between them.
    text = "input x: f32[N]\noutput y = x - max(sum(reshape(x, [N // 8, 8]), axes=0))"
    fused, host = braze.compile(braze.Graph.parse(text)), np.arange(512, dtype=np.float32)
    expected = host - host[7::8].sum()

    y = fused(upload(host, current))
    np.testing.assert_array_equal(download(y, current), expected)
    assert [each.tensor.data for each in lent.values()] == [y.tensor.data]
    del y
    assert not lent

    # Autograd runs a backward pass on a thread that has no context yet.
    x, y, before = upload(host, current), upload(host, current), len(spare)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fused.run, [x], [y]).result()
    np.testing.assert_array_equal(download(y, current), expected)
    assert len(spare) == before - 1 and not lent

    # The framework's memory is ordered on its current stream alone.
    y = fused(upload(host, other), stream=other.value)
    np.testing.assert_array_equal(download(y, other), expected)
    assert not lent


if __name__ == "__main__":
    main()
