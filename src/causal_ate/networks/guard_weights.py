"""Loading a guard so that a process holds its weights once. Those of an 8B model take 32 GB in float32."""

import gc
import threading

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from causal_ate.errors import UsageError
from causal_ate.networks import devices, loading
from causal_ate.networks.references import ModelRef
from causal_ate.networks.tokens import Pretrained

_LOCK = threading.Lock()
# The guard that is on a device now, so at most one entry. `functools.lru_cache` would load the next copy
# before it let go of the last.
_placed: dict[tuple[ModelRef, torch.device, torch.dtype], Pretrained] = {}


class _Float32(nn.Module):
    """A parametrisation that converts a weight to float32 each time that it is read."""

    def forward(self, weight: Tensor) -> Tensor:
        """Return `weight` in float32."""
        return weight.float()


def load_for_checks(ref: ModelRef) -> tuple[Pretrained, str]:
    """Load the guard to score a few texts in float32 on the CPU, and return it with its saved dtype's name.

    The weights stay as they are mapped from their files, and each is widened only while it is in use. So a
    process that merely checks a guard holds no copy, and its scores do not depend on the device.
    """
    pretrained = loading.load_uncached(ref, "guard", "auto")
    saved_dtype = str(pretrained.model.dtype).removeprefix("torch.")
    for module in list(pretrained.model.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.dtype in (torch.float16, torch.bfloat16):
                parametrize.register_parametrization(module, name, _Float32(), unsafe=True)
    return pretrained, saved_dtype


def dtypes_to_try(requested: str, saved_dtype: str, device: torch.device) -> list[torch.dtype]:
    """Return the dtype to run in, and then each one that takes over if the one before it overflows.

    A `requested` dtype of "auto" means float32 on a CPU, and `saved_dtype` on any other `device`.
    """
    if requested == "auto":
        requested = "float32" if device.type == "cpu" else saved_dtype
    # bfloat16 has the range of float32 in half the memory, so a model that was saved in it cannot overflow.
    names = [requested, saved_dtype, "float32"] if requested == "float16" else [requested, "float32"]
    return [getattr(torch, name) for name in dict.fromkeys(names)]


def load_on_device(ref: ModelRef, device: torch.device, dtype: torch.dtype) -> Pretrained:
    """Return the guard on `device` and in `dtype`, and load it unless it is there already.

    Any other copy that was loaded in this way is freed first.
    """
    key = ref, device, dtype
    with _LOCK:
        if key not in _placed:
            if _placed:
                _placed.clear()
                gc.collect()
                devices.release_memory(device)
            _placed[key] = _load(*key)
        return _placed[key]


def _load(ref: ModelRef, device: torch.device, dtype: torch.dtype) -> Pretrained:
    """Load the guard in `dtype` and move it to `device`, or raise `UsageError` if it does not fit there."""
    pretrained = loading.load_uncached(ref, "guard", dtype)
    try:
        pretrained.model.to(device)
    except RuntimeError as error:
        if not devices.is_out_of_memory(error):
            raise
        n_bytes = sum(weight.nbytes for weight in pretrained.model.parameters())
        raise UsageError(
            f"`classifier` {ref.name} takes {n_bytes / 1e9:.1f} GB in {str(dtype).removeprefix('torch.')}, "
            f"which `device` {device} does not have free. Use `device='cpu'`, or serve the guard and give "
            "its URL."
        ) from error
    return pretrained
