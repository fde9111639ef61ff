"""What the masked LM and the sequence classifier share: a model on a device, and its own `forward`."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from causal_ate.networks.batching import Batcher
from causal_ate.networks.devices import upload
from causal_ate.networks.encoder import PackedEncoder
from causal_ate.networks.families import has_fast_path
from causal_ate.networks.layers import TensorPlacement
from causal_ate.networks.packing import split_by_length
from causal_ate.networks.tokens import Ids, Pretrained


class Network:
    """A model that is ready to run in batches on a device, on the fast path or the plain one.

    Attributes:
        model: The transformers model. On the plain path, it is on `device` and in `dtype`.
        encoder: The fast path's encoder, or None on the plain path.
        forward_passes: The number of sequences that the model has run so far.
    """

    def __init__(
        self, pretrained: Pretrained, device: torch.device, dtype: torch.dtype, allow_fast_path: bool
    ) -> None:
        """Prepare the model on `device` in `dtype`, on the fast path if it has one and that is allowed."""
        self.device, self.dtype = device, dtype
        self.model = pretrained.model
        self.encoder: PackedEncoder | None = None
        if allow_fast_path and has_fast_path(self.model):
            self.encoder = PackedEncoder(self.model, TensorPlacement(device, dtype))
        else:
            self.model = ready_model(self.model, device, dtype)
        # The plain path needs all the lengths first, to find the equal ones. On a CPU, tokenising takes so
        # little of the time that an overlap would gain nothing.
        self.batcher = Batcher(device, overlap=self.encoder is not None and device.type != "cpu")
        self.forward_passes = 0


def ready_model(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Return the model on `device`, in `dtype`, in evaluation mode and able to take batches.

    That is the model itself if it can run as it is. It may be the user's own, so any change is made to a
    copy.
    """
    if (model.device, model.dtype) != (device, dtype) or any(module.training for module in model.modules()):
        in_float32 = _float32_tensors(model, dtype)
        model = copy.deepcopy(model).to(device, dtype).eval()
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if name in in_float32:
                tensor.data = in_float32[name].detach().to(device, torch.float32)
    if getattr(model.config.get_text_config(), "pad_token_id", None) is None:
        # A decoder's classifier refuses batches unless it knows which id is padding. Our batches have no
        # padding, so it is given an id that no token has.
        model = copy.copy(model)
        model.config = copy.deepcopy(model.config)
        model.config.get_text_config().pad_token_id = -1
        # A wrapper around `forward`, such as accelerate's, is bound to the original and not to this copy.
        vars(model).pop("forward", None)
    return model


def _float32_tensors(model: Any, dtype: torch.dtype) -> dict[str, Tensor]:
    """Return, by name, the parameters and buffers that must stay in float32 when the model runs in `dtype`.

    They are those that transformers keeps so when it loads a model: rotary frequencies, and layers that would
    overflow.
    """
    name_patterns = ["inv_freq$", *(getattr(model, "_keep_in_fp32_modules_strict", None) or ())]
    if dtype == torch.float16:
        name_patterns += getattr(model, "_keep_in_fp32_modules", None) or ()
    pattern = re.compile(rf"(^|[._])({'|'.join(name_patterns)})(\.|$)")
    tensors = (*model.named_parameters(), *model.named_buffers())
    return {name: tensor for name, tensor in tensors if pattern.search(name)}


def plain_logits(model: Any, sequences: Sequence[Ids], positions: Sequence[int] | None = None) -> Tensor:
    """Return the logits of the model's own `forward`, with a row for each of the `sequences`.

    They are [sequences, labels] for a classifier. For a masked LM, `positions` gives the wanted token of each
    sequence, and they are [sequences, vocabulary]. Neighbouring sequences of one length run together, so
    nothing is padded.
    """
    parts = []
    for run in split_by_length([len(ids) for ids in sequences]):
        ids = upload(sequences[run], model.device)
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        if positions is not None:
            logits = logits[torch.arange(len(ids), device=model.device), upload(positions[run], model.device)]
        parts.append(logits)
    return torch.cat(parts)
