"""Matrix products by the faster of torch's default kernel and oneDNN's, as found on this machine."""

import time
from collections.abc import Callable
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn import functional

# The trial multiplies a small batch by a square matrix of BERT's width.
_TRIAL_ROWS = 256
_TRIAL_WIDTH = 768
# Each kernel's best time counts, so that a busy moment does not decide the trial.
_TRIAL_ROUNDS = 8
# oneDNN is chosen if its time, divided by the default kernel's, is below these ratios. In float32 it reorders
# the weights at every call and needs padded rows, so a tie in the trial is a loss in use.
_MAX_TIME_RATIO_FLOAT32 = 0.85
# In other dtypes the weights are packed into its layout only once.
_MAX_TIME_RATIO_PACKED = 1.1


class Dense:
    """A linear layer in a given dtype and on a given device, run by the faster kernel.

    It shares the model's weights where they need no conversion.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, device: torch.device, dtype: torch.dtype) -> None:
        """Convert `weight` [outputs, inputs] and `bias` [outputs] to `device` and `dtype`."""
        self._source, self._device, self._dtype = weight.detach(), device, dtype
        self._weight = self._source.to(device, dtype)
        self._bias = None if bias is None else bias.detach().to(device, dtype)
        self._uses_onednn = device.type == "cpu" and onednn_is_faster(dtype)
        # oneDNN's own layout gains a few percent, which is worth having only where a copy is made anyway.
        if self._uses_onednn and (self._weight is not self._source or not self._weight.is_contiguous()):
            self._weight = pack_for_onednn(self._weight)

    def __call__(self, states: Tensor) -> Tensor:
        """Return `states @ weight.T + bias`, which takes [rows, inputs] to [rows, outputs]."""
        states = states.to(self._dtype)
        if not self._uses_onednn:
            return functional.linear(states, self._weight, self._bias)
        return on_padded_rows(lambda rows: onednn_product(rows, self._weight, self._bias), states)

    @cached_property
    def backward(self) -> "Dense":
        """The transposed layer with no bias, which takes a gradient at the output to that at the input."""
        weight = self._source if self._weight.is_mkldnn else self._weight
        return Dense(weight.T, None, self._device, self._dtype)


def padded_row_count(count: int) -> int:
    """Round a number of rows up to a multiple of 64, or of 32 past 1,024, so that few shapes occur.

    oneDNN, which also runs torch's GELU, keeps compiled code for each shape that it meets, so ever-new shapes
    make memory creep. Most work is in full batches, so their step is the finer.
    """
    step = 32 if count > 1024 else 64
    return count + -count % step


def on_padded_rows(kernel: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """Return `kernel(states)`, for a kernel that treats each row of `states` [rows, width] by itself.

    On a CPU the rows are first padded with zeros to `padded_row_count`, and the result is cut back.
    """
    n_rows = len(states)
    n_spare = padded_row_count(n_rows) - n_rows if states.is_cpu else 0
    return kernel(functional.pad(states, (0, 0, 0, n_spare)))[:n_rows] if n_spare else kernel(states)


def pack_for_onednn(weight: Tensor) -> Tensor:
    """Return a linear layer's `weight` in oneDNN's own memory layout, for batches of about 1,024 rows."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024)
    return packed


def onednn_product(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `states @ weight.T + bias`, computed by oneDNN. `weight` may be packed."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
    return product


@cache
@torch.inference_mode()
def onednn_is_faster(dtype: torch.dtype) -> bool:
    """Return whether oneDNN should run this CPU's matrix products in `dtype`, by one short timing trial.

    It doubles the speed of float32 on AMD's AVX-512, and gains nothing on Intel's or on AVX2.
    """
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(_TRIAL_WIDTH, _TRIAL_WIDTH, generator=generator, device="cpu").to(dtype)
    states = weight[:_TRIAL_ROWS]
    threads = torch.get_num_threads()
    # On a busy machine several threads mostly time their waits for each other.
    torch.set_num_threads(1)
    try:
        onednn_weight = weight if dtype == torch.float32 else pack_for_onednn(weight)
        timings = [
            (_seconds(onednn_product, states, onednn_weight), _seconds(functional.linear, states, weight))
            for _ in range(_TRIAL_ROUNDS)
        ]
    except (AttributeError, RuntimeError):  # this torch lacks the operators, or this CPU the type
        return False
    finally:
        torch.set_num_threads(threads)
    onednn_seconds, default_seconds = map(min, zip(*timings, strict=True))
    max_ratio = _MAX_TIME_RATIO_FLOAT32 if dtype == torch.float32 else _MAX_TIME_RATIO_PACKED
    return bool(onednn_seconds < default_seconds * max_ratio)


def _seconds(product: Callable[[Tensor, Tensor], Tensor], states: Tensor, weight: Tensor) -> float:
    """Return the seconds that one call of `product(states, weight)` takes."""
    started = time.perf_counter()
    product(states, weight)
    return time.perf_counter() - started
