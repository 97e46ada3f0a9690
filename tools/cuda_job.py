"""Work for cuda:0, through libcuda alone, so that the hardware check needs no toolkit or torch."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Each thread multiplies and adds `rounds` times. The store never happens, but keeps the loop.
_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.global .f32 result;
.visible .entry spin(.param .u32 rounds) {
  .reg .u32 left;
  .reg .f32 sum;
  .reg .pred again, never;
  ld.param.u32 left, [rounds];
  cvt.rn.f32.u32 sum, left;
LOOP:
  fma.rn.f32 sum, sum, 0f3F7FFFFF, 0f3F800000;
  sub.u32 left, left, 1;
  setp.ne.u32 again, left, 0;
  @again bra LOOP;
  setp.eq.f32 never, sum, 0fBF800000;
  @never st.global.f32 [result], sum;
  ret;
}
"""


class CudaJob:
    """Making one raises OSError where libcuda is missing or cannot run code."""

    def __init__(self) -> None:
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._context, module, self._kernel = (ctypes.c_void_p() for _ in range(3))
        if not hasattr(self._cuda, "cuModuleLoadData"):
            raise OSError("this libcuda runs no code")
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), 0)
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuModuleLoadData", ctypes.byref(module), _PTX)
        self._call("cuModuleGetFunction", ctypes.byref(self._kernel), module, b"spin")

    def small_kernels(self) -> None:
        for _ in range(100):
            self._launch(blocks=1, rounds=1)
        self._call("cuCtxSynchronize")

    def allocation(self) -> None:
        pointer = ctypes.c_uint64()
        self._call("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(4 << 20))
        self._call("cuMemFree_v2", pointer)

    @contextmanager
    def load(self, is_busy: Callable[[float], bool], blocks: int = 4096) -> Iterator[None]:
        """Keeps that much of the GPU at work whenever `is_busy(seconds since the start)`."""

        def work() -> None:
            self._call("cuCtxSetCurrent", self._context)
            while not done.is_set():
                if is_busy(time.monotonic() - began):
                    self._launch(blocks, rounds=20_000 * max(1, 256 // blocks))
                    self._call("cuCtxSynchronize")
                else:
                    time.sleep(0.005)

        began, done, thread = time.monotonic(), threading.Event(), threading.Thread(target=work)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _launch(self, blocks: int, rounds: int) -> None:
        argument = ctypes.c_uint(rounds)
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
        self._call(
            "cuLaunchKernel", self._kernel, blocks, 1, 1, 256, 1, 1, 0, None, arguments, None
        )

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._cuda, function)(*arguments):
            raise OSError(f"{function} gave CUDA error {status}")
