"""Where BERT, DistilBERT, RoBERTa and XLM-R keep the parts that they have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Callable[[Tensor], Tensor]

_FAMILIES = ("Bert", "DistilBert", "Roberta", "XLMRoberta")
_TASKS = ("ForMaskedLM", "ForSequenceClassification")
_FAST_PATH_CLASSES = {family + task for family in _FAMILIES for task in _TASKS}


class Block(NamedTuple):
    """The parts of one encoder layer, in the order in which they are applied.

    Attributes:
        attention_output: The projection that mixes the heads' results.
        intermediate: The feed-forward network's first projection, which widens the states.
        output: Its second projection, which brings them back to the model's width.
    """

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attention_output: nn.Linear
    attention_norm: nn.LayerNorm
    intermediate: nn.Linear
    activation: Activation
    output: nn.Linear
    output_norm: nn.LayerNorm


def has_fast_path(model: Any) -> bool:
    """Return whether the model is an unmodified encoder of a class that `PackedEncoder` can run."""
    return (
        type(model).__name__ in _FAST_PATH_CLASSES
        and not getattr(model.config, "is_decoder", False)
        and is_stock(model)
    )


def is_stock(model: Any) -> bool:
    """Return whether the model's weights and config determine all that it computes.

    They do not if it has a hook, an adapter, a replaced `forward` or a layer from another library.
    """
    hook_tables = [nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks]
    for module in model.modules():
        is_stock_class = is_from(type(module), "transformers.", "torch.nn.modules.")
        # transformers keeps its quantised layers among its integrations.
        is_integration = is_from(type(module), "transformers.integrations.")
        if not is_stock_class or is_integration or "forward" in vars(module):
            return False
        hook_tables += [module._forward_hooks, module._forward_pre_hooks]
    return all(is_from(hook, "transformers.") for hooks in hook_tables for hook in hooks.values())


def is_from(code: Any, *packages: str) -> bool:
    """Return whether the class or function `code` was defined in one of `packages`, given as prefixes."""
    return str(getattr(code, "__module__", "")).startswith(packages)


def blocks(model: Any) -> list[Block]:
    """Return the parts of each of the model's encoder layers, from the first layer to the last."""
    base = model.base_model
    if hasattr(base, "transformer"):
        return [
            Block(
                query=block.attention.q_lin,
                key=block.attention.k_lin,
                value=block.attention.v_lin,
                attention_output=block.attention.out_lin,
                attention_norm=block.sa_layer_norm,
                intermediate=block.ffn.lin1,
                activation=block.ffn.activation,
                output=block.ffn.lin2,
                output_norm=block.output_layer_norm,
            )
            for block in base.transformer.layer
        ]
    return [
        Block(
            query=block.attention.self.query,
            key=block.attention.self.key,
            value=block.attention.self.value,
            attention_output=block.attention.output.dense,
            attention_norm=block.attention.output.LayerNorm,
            intermediate=block.intermediate.dense,
            activation=block.intermediate.intermediate_act_fn,
            output=block.output.dense,
            output_norm=block.output.LayerNorm,
        )
        for block in base.encoder.layer
    ]


def vocabulary_head(model: Any) -> tuple[nn.Linear, Activation, nn.LayerNorm, nn.Linear]:
    """Return a masked LM's head: its dense layer, activation, norm and projection onto the vocabulary."""
    if hasattr(model, "cls"):
        transform = model.cls.predictions.transform
        return transform.dense, transform.transform_act_fn, transform.LayerNorm, model.cls.predictions.decoder
    if hasattr(model, "lm_head"):
        return model.lm_head.dense, functional.gelu, model.lm_head.layer_norm, model.lm_head.decoder
    return model.vocab_transform, model.activation, model.vocab_layer_norm, model.vocab_projector


def label_head(model: Any) -> tuple[nn.Linear, Activation, nn.Linear]:
    """Return a sequence classifier's head: its pooling layer, activation and projection onto the labels.

    The head reads the last hidden state of a text's first token.
    """
    if hasattr(model, "pre_classifier"):
        return model.pre_classifier, torch.relu, model.classifier
    if hasattr(model, "bert"):
        return model.bert.pooler.dense, torch.tanh, model.classifier
    return model.classifier.dense, torch.tanh, model.classifier.out_proj
