"""A transformers classifier, called in the way that its user calls it.

These calls define a text's score, and the fast path is checked against them. They change nothing in the
user's own objects.
"""

import copy
import hashlib
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from causal_ate.networks.families import is_from, is_stock
from causal_ate.networks.tokens import Pretrained, hard_limit, input_limit

# The token limit of a pipeline that does not truncate.
_UNLIMITED = 10**8
# The options of a pipeline's tokenizer that only concern length, and which the fast path can follow.
_LENGTH_OPTIONS = {"truncation", "max_length", "padding"}
# The ways to truncate that cut only one member of a pair.
_ONE_SIDED = ("only_first", "only_second")
# A tokenizer keeps each call's options, so threads must take turns with it.
_LOCK = threading.RLock()

# The context of each text, if the texts have any. Each then goes to the model as the pair (context, text).
Contexts = Sequence[str] | None


class ModelCall:
    """A sequence classifier that is called on its tokenizer's output, one text at a time.

    What this returns is f, the classifier's score.
    """

    # The activation that the call itself names, if it names one.
    activation: str | None = None
    # Whether the steps before and after the model are transformers' own, with no unusual options.
    has_stock_steps = True
    # The tokenizer's `truncation` option, which says which member of a pair is cut.
    _truncation: bool | str = True

    def __init__(self, model: Any, tokenizer: Any, merged: Any = None) -> None:
        """Wrap `model` and `tokenizer`.

        If `model` has a PEFT adapter, `merged` is a copy with the adapter folded into its weights. The fast
        path reads that copy, and this call still runs `model`.
        """
        self._model, self._tokenizer = model, tokenizer
        self.pretrained = Pretrained(merged or model, tokenizer)

    def __call__(self, texts: Sequence[str], activation: str, contexts: Contexts = None) -> Any:
        """Return a dict from each label to the texts' scores [texts], after `activation`."""
        labels = [label for _, label in sorted(self.pretrained.model.config.id2label.items())]
        return dict(zip(labels, activate(self.logits(texts, contexts), activation).T, strict=True))

    @torch.inference_mode()
    def logits(self, texts: Sequence[str], contexts: Contexts = None) -> torch.Tensor:
        """Return the logits [texts, labels] on the CPU, from one forward pass for each text."""
        encodings = self.encode(texts, contexts, return_tensors="pt")
        inputs = [encoding.to(self._model.device) for encoding in encodings]
        return torch.cat([self._model(**arguments).logits.cpu() for arguments in inputs])

    def encode(self, texts: Sequence[str], contexts: Contexts, **options: Any) -> list[Any]:
        """Tokenise and truncate each text, with any context, and return the model's arguments for each.

        `options` go to the tokenizer.
        """
        options |= {"truncation": self._truncation, "max_length": self._limit}
        with _LOCK:
            return [
                self._tokenizer(*strings, **options)
                for strings in zip(*_tokenizer_arguments(texts, contexts), strict=True)
            ]

    def are_cut(self, texts: Sequence[str], contexts: Contexts = None) -> list[bool]:
        """Return, for each text with any context, whether it is too long and so is truncated."""
        limit, arguments = self._limit, _tokenizer_arguments(texts, contexts)
        with _LOCK:
            encoded = self._tokenizer(*arguments, truncation=True, max_length=limit + 1, verbose=False)
        return [len(ids) > limit for ids in encoded["input_ids"]]

    @cached_property
    def _limit(self) -> int:
        """The number of tokens at which an input is truncated, special tokens included."""
        return input_limit(self.pretrained)

    def is_stock(self) -> bool:
        """Return whether the model, the tokenizer and the steps around them are unmodified transformers code.

        If they are, `pretrained` determines all that the call does, so another path can do the same.
        """
        model, tokenizer = self.pretrained
        return self.has_stock_steps and is_stock(model) and _is_stock_object(tokenizer)

    def digest(self) -> str:
        """Return a hash of the model's config, its tokenizer and its weights as they are now.

        A model's name would not do, since it says nothing of any training since the model was loaded.
        """
        model, tokenizer = self.pretrained
        hasher = hashlib.sha256(model.config.to_json_string().encode())
        hasher.update(repr((sorted(tokenizer.get_vocab().items()), tokenizer.model_max_length)).encode())
        # This text shows how the tokenizer treats accents, case, spaces and unknown characters.
        hasher.update(repr(tokenizer("Él DIDN'T  go 😀")["input_ids"]).encode())
        unusual = tokenizer.truncation_side == "left", tokenizer.split_special_tokens, not self.is_stock()
        if any(unusual):
            hasher.update(repr(unusual).encode())
        if self._truncation in _ONE_SIDED:
            hasher.update(repr(self._truncation).encode())
        for weight in model.state_dict().values():
            if torch.is_tensor(weight) and not (weight.is_quantized or weight.is_meta):
                hasher.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return hasher.hexdigest()[:32]


class PipelineCall(ModelCall):
    """A text-classification pipeline that is called with the options that it was made with.

    There is one exception: a text that the model could not take at all is truncated.
    """

    def __init__(self, pipeline: Any, model: Any, merged: Any = None) -> None:
        """Copy `pipeline` so that it runs `model`, and read its activation and its truncation.

        `merged` is a copy of `model` with any PEFT adapter folded into its weights.
        """
        super().__init__(model, copy.deepcopy(pipeline.tokenizer), merged)
        self._pipeline = copy.copy(pipeline)
        self._pipeline.model, self._pipeline.tokenizer = model, copy.deepcopy(pipeline.tokenizer)
        # transformers has no public way to ask what a pipeline was made with.
        options = pipeline._preprocess_params
        function_to_apply = pipeline._postprocess_params.get("function_to_apply")
        self.activation = getattr(function_to_apply, "value", function_to_apply)  # it may be an enum
        self.has_stock_steps = _is_stock_object(pipeline) and options.keys() <= _LENGTH_OPTIONS
        asked_limit = _asked_limit(options, self._tokenizer)
        model_limit = hard_limit(self.pretrained.model)
        if (truncation := options.get("truncation")) in _ONE_SIDED:
            self._truncation = truncation
        # These options are added to a call only if it has a text that the model could not take.
        self._overflow_options: dict[str, Any] = {}
        if model_limit and model_limit < asked_limit:
            self._overflow_options = {"truncation": self._truncation, "max_length": model_limit}
        self._tokenizer.model_max_length = min(asked_limit, model_limit or asked_limit)
        # This option asks the pipeline for the score of every label, and not only of the likeliest.
        self._all_labels_option: dict[str, Any] = {"top_k": None}

    def __call__(self, texts: Sequence[str], activation: str, contexts: Contexts = None) -> Any:
        """Run the pipeline on the texts with `activation`, and return its output as it is."""
        options: dict[str, Any] = {}
        if self._overflow_options and any(self.are_cut(texts, contexts)):
            options = self._overflow_options
        inputs: list[Any] = list(texts)
        if contexts is not None:
            inputs = [{"text": first, "text_pair": text} for first, text in zip(contexts, texts, strict=True)]
        if activation != (self.activation or pipeline_activation(self.pretrained.model.config)):
            options = options | {"function_to_apply": activation}
        with _LOCK:
            try:
                return self._pipeline(inputs, **self._all_labels_option, **options)
            except TypeError:
                if self.has_stock_steps or not self._all_labels_option:
                    raise
                # A subclass may refuse `top_k`, because it chooses for itself what to return.
                self._all_labels_option = {}
                return self(texts, activation, contexts)


def pipeline_activation(config: Any) -> str:
    """Return the activation that a pipeline applies by default: "none", "sigmoid" or "softmax"."""
    if config.problem_type == "regression":
        return "none"
    independent = config.num_labels == 1 or config.problem_type == "multi_label_classification"
    return "sigmoid" if independent else "softmax"


def without_dropout(model: Any) -> Any:
    """Return the model in evaluation mode: itself, or if it is in training, a copy that shares weights."""
    if not any(module.training for module in model.modules()):
        return model
    weights = {id(parameter): parameter for parameter in model.parameters()}
    return copy.deepcopy(model, weights).eval()  # the memo makes the copy share the weights


def _tokenizer_arguments(texts: Sequence[str], contexts: Contexts) -> list[list[str]]:
    """Return a tokenizer's positional arguments: `[texts]`, or `[contexts, texts]` for pairs."""
    return [list(texts)] if contexts is None else [list(contexts), list(texts)]


def _asked_limit(options: dict[str, Any], tokenizer: Any) -> int:
    """Return the number of tokens at which a pipeline's tokenizer `options` truncate, or `_UNLIMITED`."""
    truncation, length = options.get("truncation"), options.get("max_length")
    if truncation is None:
        truncation = length is not None and not options.get("padding")
    if truncation in (False, "do_not_truncate"):
        return _UNLIMITED
    return int(min(length or tokenizer.model_max_length, _UNLIMITED))


def _is_stock_object(value: Any) -> bool:
    """Return whether `value` is of one of transformers' own classes, with none of its methods replaced."""
    is_patched = any(
        callable(attribute) and hasattr(type(value), name) for name, attribute in vars(value).items()
    )
    return is_from(type(value), "transformers.") and not is_patched


def activate(logits: Tensor, activation: str) -> Tensor:
    """Turn logits [texts, labels] into float64 scores, by the activation "sigmoid", "softmax" or "none"."""
    logits = logits.double()
    if activation == "none":
        return logits
    return logits.sigmoid() if activation == "sigmoid" else logits.softmax(1)
