"""A transformers pipeline, or a model with its tokenizer, that the user has already loaded."""

import copy
from typing import TYPE_CHECKING, Any

from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.transformer import Transformer
from causal_ate.errors import UsageError
from causal_ate.runtime.shipping import Shipped

if TYPE_CHECKING:
    from causal_ate.networks.calls import ModelCall

_ADVICE = "For any other, give a function from texts to probabilities."


class ModelObject(Transformer):
    """A transformers classifier that the user gives as a live object."""

    shipped: "Shipped[ModelCall]"

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave a transformers pipeline or model, alone or in a tuple or a list."""
        # A zero-shot pipeline with its labels bound is a function like any other.
        if _is_a(given, "ZeroShotClassificationPipeline"):
            return False
        parts = given if isinstance(given, tuple | list) else [given]
        return any(_is_a(part, "Pipeline") or _is_model(part) for part in parts)

    def __init__(self, given: Any, options: Options) -> None:
        """Wrap the pipeline, or the model and its tokenizer, without changing the user's objects.

        Dropout is turned off, and a PEFT adapter is merged into a copy. Raises a `UsageError` for anything
        but a text classifier.
        """
        from causal_ate.networks import calls

        is_pipeline = _is_a(given, "Pipeline")
        if is_pipeline and not _is_a(given, "TextClassificationPipeline"):
            raise UsageError(
                f"`classifier` is a {type(given).__name__}, not a text-classification pipeline. {_ADVICE}"
            )
        model, tokenizer = (given.model, given.tokenizer) if is_pipeline else _model_and_tokenizer(given)
        model = calls.without_dropout(model)
        is_mergeable = _is_a(model, "PeftModel") and not model.active_peft_config.is_prompt_learning
        merged = copy.deepcopy(model).merge_and_unload() if is_mergeable else None
        call = (
            calls.PipelineCall(given, model, merged)
            if is_pipeline
            else calls.ModelCall(model, copy.deepcopy(tokenizer), merged)
        )
        source = getattr(model.config, "name_or_path", "")
        self.name = type(merged or model).__name__ + (f" from {source}" if source else "")
        self.shipped = Shipped(call, type(model if call.has_stock_steps else given).__module__)
        self.revision, self.is_known_by_revision = call.digest(), call.is_stock()
        super().__init__(given, options)

    def call(self) -> "ModelCall":
        """Return the object that calls the user's pipeline or model."""
        return self.shipped.open()


def _is_a(value: Any, name: str) -> bool:
    """Return whether `value` is an instance of the transformers or PEFT class with this name.

    The class is matched by its name, since importing transformers takes seconds.
    """
    bases = type(value).__mro__
    return any(
        base.__name__ == name and base.__module__.startswith(("transformers.", "peft.")) for base in bases
    )


def _is_model(value: Any) -> bool:
    """Return whether `value` is a transformers model or a PEFT model."""
    return _is_a(value, "PreTrainedModel") or _is_a(value, "PeftModel")


def _model_and_tokenizer(given: Any) -> tuple[Any, Any]:
    """Return the model and the tokenizer from a pair in either order.

    Raises a `UsageError` if one of them is missing, or if the model is not a sequence classifier.
    """
    parts = sorted(given, key=_is_model) if isinstance(given, tuple | list) else [given]
    if len(parts) != 2 or not _is_a(parts[0], "PreTrainedTokenizerBase") or not _is_model(parts[1]):
        raise UsageError("A model needs its tokenizer. Give `classifier` the pair (model, tokenizer).")
    tokenizer, model = parts
    model_class = type(model.get_base_model() if _is_a(model, "PeftModel") else model)
    if not any(base.__name__.endswith("ForSequenceClassification") for base in model_class.__mro__):
        raise UsageError(f"`classifier` {model_class.__name__} is not a sequence classifier. {_ADVICE}")
    return model, tokenizer
