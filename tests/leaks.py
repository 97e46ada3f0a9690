"""Finds what a call leaves behind: memory, references, descriptors or threads."""

import ctypes
import gc
import inspect
import os
import sys
import sysconfig
import time

import gpuprobe


class _Heap(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


_heap = getattr(ctypes.CDLL(None), "mallinfo2", lambda: _Heap())  # glibc has it from 2.33.
_heap.restype = _Heap

# A free-threaded Python counts blocks that only wait to be freed, so there objects are counted.
_FREES_LATE = sysconfig.get_config_var("Py_GIL_DISABLED")

# A leak of a reference to one of these costs no memory, so their counts are read.
_SHARED = [None, True, False, gpuprobe.Device, gpuprobe.Memory, gpuprobe.Process, gpuprobe.Sampler]


def _census(watched):
    gc.collect()
    heap = _heap()
    return {
        "Python objects": len(gc.get_objects()) if _FREES_LATE else sys.getallocatedblocks(),
        "native memory, in units of 16 bytes": (heap.used + heap.mapped) // 16,
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        **{f"references to object {i}": sys.getrefcount(each) for i, each in enumerate(watched)},
    }


def leaks(call, watched=(), repeats=50):
    """What moves the same way in every batch of calls. Caches settle, and a leak does not."""
    call()
    gc.freeze()  # So that each census need not walk through all of torch.
    try:
        return _always_moving(call, [*_SHARED, *watched], repeats)
    finally:
        gc.unfreeze()


def _always_moving(call, watched, repeats):
    suspects = None
    for attempt in range(8):
        before = _census(watched)
        for _ in range(repeats):
            call()
        time.sleep(0.01 * attempt)  # For threads that have been told to end.
        after = _census(watched)
        moved = {
            (kind, after[kind] > before[kind])
            for kind in after
            if abs(after[kind] - before[kind]) >= 0.8 * repeats
        }
        suspects = moved if suspects is None else suspects & moved
        if not suspects:
            break
    return {kind for kind, _ in suspects}


def failing(call, error=Exception):
    def expect():
        try:
            call()
        except error:
            return
        raise AssertionError("this error path gave no error")

    return expect


def public_calls(module):
    """Its functions, and the constructors, methods and properties of its classes that compute."""
    for name in module.__all__:
        value = getattr(module, name)
        if not inspect.isclass(value):
            yield from [name] * callable(value)
        elif not issubclass(value, Exception | tuple | gpuprobe.Memory):
            for owner in value.__mro__:
                if owner.__module__.startswith("gpuprobe"):
                    members = vars(owner).items()
                    yield from (
                        f"{name}.{key}"
                        for key, member in members
                        if key[0] != "_"
                        and (inspect.isroutine(member) or isinstance(member, property))
                    )
            yield from [name] * name.islower()
