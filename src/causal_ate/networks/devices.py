"""Where a model runs, and in which precision."""

import itertools
import os
import re
import tempfile
from functools import cache

import torch
from filelock import FileLock, Timeout

from causal_ate.errors import UsageError
from causal_ate.networks.references import Placement

# The lock on this process's worker index. It is held until the process ends, when the system frees it for the
# next worker.
_held_locks: list[FileLock] = []
_OUT_OF_MEMORY = re.compile("out of memory|not enough memory|can't allocate memory|Invalid buffer size")


def resolve_device_name(requested: str) -> str:
    """Return the name of the device to use on this machine, or raise `UsageError` if it is not here.

    "auto" becomes "cuda" if there is a GPU, and otherwise "cpu". Any other name is returned as it is.
    """
    if requested == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"  # MPS is untested, so it must be asked for
    kind, _, index = requested.partition(":")
    n_devices = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if int(index or 0) >= n_devices[kind]:
        raise UsageError(
            f"`device` {requested}: torch finds {n_devices[kind]} {kind} devices on this machine. "
            "Use `device='auto'` or `device='cpu'`."
        )
    return requested


def has_fast_bfloat16() -> bool:
    """Return whether this CPU has instructions for bfloat16 products, and torch can use them."""
    # oneDNN also says yes on an AVX-512 CPU that only emulates them, more slowly than float32.
    instructions = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return (
        any(getattr(torch.cpu, name, lambda: False)() for name in instructions)
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def choose_device(requested: str) -> torch.device:
    """Return the torch device for this process. The workers of one machine are spread over its GPUs."""
    name = resolve_device_name(requested)
    if name == "cuda":
        return torch.device("cuda", worker_index() % torch.cuda.device_count())
    return torch.device(name)


def device_and_dtype(placement: Placement) -> tuple[torch.device, torch.dtype]:
    """Return the torch device and dtype that `placement` means here. The dtype "auto" is float32."""
    dtype = torch.float32 if placement.dtype == "auto" else getattr(torch, placement.dtype)
    return choose_device(placement.device), dtype


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` says that a device ran out of memory.

    Only CUDA has an error class for it. MPS and the CPU raise a plain `RuntimeError`.
    """
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error)) is not None
    )


def release_memory(device: torch.device) -> None:
    """Give back the blocks that torch keeps for later use, so that tensors of other sizes fit."""
    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).empty_cache()


@cache
def worker_index() -> int:
    """Claim and return the lowest index that no other living worker process of this user holds.

    The claim is a lock file, which lasts as long as the process.
    """
    user = os.getuid() if hasattr(os, "getuid") else ""
    for index in itertools.count():
        path = os.path.join(tempfile.gettempdir(), f"causal-ate-{user}-{index}.lock")
        lock = FileLock(path, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _held_locks.append(lock)
        break
    return index


def upload(values: object, device: torch.device, dtype: torch.dtype = torch.long) -> torch.Tensor:
    """Return `values` as a tensor on `device`, without waiting for the work that is queued there."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def check_device(requested: str) -> None:
    """Run one small matrix product on the `requested` device, and raise `UsageError` if that fails.

    Counting the devices is not enough, since torch can count a card whose driver is too old to run anything.
    """
    try:
        device = choose_device(requested)
        square = torch.ones(8, 8, device=device)
        (square @ square).sum().item()
    except (UsageError, RuntimeError) as error:
        message = f"`device` {requested} cannot run a kernel. {error}"
        if requested.startswith("cuda"):
            message += (
                " On Dataflow, use an image built from deploy/Dockerfile, which puts the driver on "
                "LD_LIBRARY_PATH. Elsewhere, install a torch that suits the driver."
            )
        raise UsageError(message) from error
