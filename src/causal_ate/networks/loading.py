"""Finding, checking and loading Hugging Face models and their PEFT adapters, once per process."""

import importlib.util
import json
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from transformers.utils import logging

from causal_ate.errors import UsageError
from causal_ate.networks import folders
from causal_ate.networks.references import BASE, ModelRef
from causal_ate.networks.tokens import Pretrained
from causal_ate.runtime import storage

CONFIG = "adapter_config.json"

# The first argument of `from_pretrained`, and its keywords.
Location = tuple[str, dict[str, Any]]


def has_file(name: str, file: str, source: dict[str, Any]) -> bool:
    """In a folder or on the hub."""
    try:
        return transformers.utils.cached_file(name, file, revision=source.get("revision")) is not None
    except OSError:
        return False


def base_of(name: str, revision: str | None) -> tuple[str, str | None]:
    """The base model that an adapter names, and the revision of it."""
    with open(str(transformers.utils.cached_file(name, CONFIG, revision=revision)), "rb") as stream:
        config = json.load(stream)
    return config["base_model_name_or_path"], config.get("revision")


def load_merged(
    auto_class: Any, dtype: Any, adapter: Location, base: Location
) -> tuple[Any, list[str], Location]:
    """The model, the weights that neither it nor the adapter has, and where its tokenizer is."""
    (name, source), (base_name, base_source) = adapter, base
    if importlib.util.find_spec("peft") is None:
        raise UsageError(f"{name} is a PEFT adapter, which needs an extra: {storage.install_command('peft')}")
    import peft

    revision = source.get("revision")
    weights = peft.utils.load_peft_weights(name, "cpu", revision=revision)
    if has_file(name, "config.json", source):
        config = transformers.AutoConfig.from_pretrained(name, **source)
    else:
        config = transformers.AutoConfig.from_pretrained(base_name, **base_source)
        # An adapter does not record its labels, but its head shows how many there are.
        heads = [len(each) for key, each in weights.items() if key.endswith(_HEAD_WEIGHTS)]
        if heads and heads[-1] != config.num_labels:
            config.num_labels = heads[-1]
    model, report = auto_class.from_pretrained(
        base_name, config=config, dtype=dtype, output_loading_info=True, **base_source
    )
    missing = [key for key in report["missing_keys"] if not any(own.endswith(f".{key}") for own in weights)]
    merged = peft.PeftModel.from_pretrained(model, name, revision=revision).merge_and_unload()
    return merged, missing, adapter if has_file(name, "tokenizer_config.json", source) else base


_HEAD_WEIGHTS = (".classifier.weight", ".classifier.out_proj.weight", ".score.weight")


Role = Literal["mlm", "classifier", "guard", "model", "checkpoint"]

_AUTO_CLASSES = {
    "mlm": "AutoModelForMaskedLM",
    "classifier": "AutoModelForSequenceClassification",
    "guard": "AutoModelForCausalLM",
    "model": "AutoModelForCausalLM",
    "checkpoint": "AutoModelForCausalLM",
}
_NEEDS = {
    "mlm": "a masked language model, such as distilbert/distilbert-base-uncased",
    "classifier": "cooccurrence, logistic, a fine-tuned sequence classifier, an estimator or a function, "
    "and a language model only with `prompt` and `answers`",
    "guard": "a causal language model when there is a `prompt`, such as HuggingFaceTB/SmolLM2-135M-Instruct",
    "model": "a causal language model, such as openai-community/gpt2",
    "checkpoint": "a causal language model, such as GPT-2 or Pythia, saved with its tokenizer",
}
_SENTENCEPIECE_FILES = ("spiece.model", "sentencepiece.bpe.model", "spm.model", "tokenizer.model")
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_LOCK = threading.Lock()


def resolve(name: str, role: Role, trust_remote_code: bool = False, revision: str | None = None) -> ModelRef:
    """Pins a hub name to the current commit of its revision, or a folder to its content.

    An adapter's base model is pinned with it.
    """
    ref = _pinned(name, role, trust_remote_code, revision)
    if not storage.is_local(name) and not storage.exists(storage.join(name, CONFIG)):
        return ref  # and so there is nothing to download yet
    home = ref.name if os.path.isdir(ref.name) else _location(ref, role)[0]
    source = {"revision": None if ref.is_folder else ref.revision}
    if not has_file(home, CONFIG, source):
        return ref
    with _explained(name, role):
        base, wanted = base_of(home, source["revision"])
    base_ref = _pinned(base, role, trust_remote_code, wanted)
    return replace(ref, revision=f"{ref.revision}{BASE}{base_ref.revision}")


def _pinned(name: str, role: Role, trust_remote_code: bool, revision: str | None) -> ModelRef:
    if not storage.is_local(name) or os.path.isdir(name):
        folder = storage.absolute(name)
        return ModelRef(folder, folders.content_digest(folder, _keyword(role)), trust_remote_code)
    try:
        is_adapter = not has_file(name, "config.json", {"revision": revision}) and has_file(
            name, CONFIG, {"revision": revision}
        )
        config = transformers.utils.cached_file(
            name, CONFIG if is_adapter else "config.json", revision=revision
        )
    except (OSError, ValueError) as error:
        wanted = f"its revision {revision}" if revision else "a model of that name"
        raise UsageError(
            f"`{_keyword(role)}` {name}: there is no such folder, and the Hugging Face hub did not give "
            f"{wanted} ({_first_line(error)}). Check the spelling and your access; {_takes(role)}"
        ) from error
    # The hub's cache keeps each file under snapshots/<commit>/.
    return ModelRef(name, Path(str(config)).parent.name, trust_remote_code)


def load(ref: ModelRef, role: Role) -> Pretrained:
    with _LOCK:
        return _load(ref, role)


@lru_cache(maxsize=4)
def _load(ref: ModelRef, role: Role) -> Pretrained:
    # A generator may be too large to load in a wider type than it was saved in.
    return load_uncached(ref, role, "auto" if role == "model" else torch.float32)


@contextmanager
def quietly() -> Iterator[None]:
    """We check and report for ourselves what transformers would log. Its settings are then put back."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@quietly()
def load_uncached(ref: ModelRef, role: Role, dtype: torch.dtype | str) -> Pretrained:
    own, _, of_base = (ref.revision or "").partition(BASE)
    name, source = _location(replace(ref, revision=own or None), role)
    auto_class = getattr(transformers, _AUTO_CLASSES[role])
    with _explained(ref.name, role), _asking_for_no_conversion():
        if has_file(name, CONFIG, source):
            base_name, wanted = base_of(name, source.get("revision"))
            is_folder = os.path.isdir(base_name) or not storage.is_local(base_name)
            base = ModelRef(storage.absolute(base_name) if is_folder else base_name, of_base or wanted)
            located = _location(replace(base, trust_remote_code=ref.trust_remote_code), role)
            model, missing, (name, source) = load_merged(auto_class, dtype, (name, source), located)
        else:
            model, report = auto_class.from_pretrained(name, output_loading_info=True, dtype=dtype, **source)
            missing = report["missing_keys"]
            _check_unused(model, report["unexpected_keys"], ref.name, role)
        tokenizer = _tokenizer(name, source)
        has_config = has_file(name, "config.json", source)
        # Loading as a causal model rewrites the model's own.
        saved = transformers.AutoConfig.from_pretrained(name, **source) if has_config else model.config
    if missing := sorted(missing):
        raise UsageError(
            f"`{_keyword(role)}` {ref.name} has no trained weights for this task "
            f"(it lacks {', '.join(missing[:2])}), so its output would be random. {_takes(role)}"
        )
    _check_vocabulary(tokenizer, ref.name, role)
    if role == "mlm" and tokenizer.mask_token_id is None:
        raise UsageError(f"`mlm` {ref.name} has no mask token. `mlm` takes {_NEEDS[role]}.")
    model.eval().requires_grad_(False)
    if role in ("guard", "model", "checkpoint") and (saved.is_encoder_decoder or _reads_ahead(model)):
        raise UsageError(
            f"`{_keyword(role)}` {ref.name} was not trained to continue a text from left to right. "
            f"{_takes(role)}"
        )
    return Pretrained(model, tokenizer)


def _location(ref: ModelRef, role: Role) -> Location:
    source = {"trust_remote_code": ref.trust_remote_code}
    if ref.is_folder:
        return folders.local_copy(ref, _keyword(role)), source
    return ref.name, source | {"revision": ref.revision}


@quietly()
def load_tokenizer(name: str, role: Role, trust_remote_code: bool = False) -> Any:
    """A tokenizer alone, which needs no weights beside it."""
    with _explained(name, role):
        tokenizer = _tokenizer(name, {"trust_remote_code": trust_remote_code})
    _check_vocabulary(tokenizer, name, role)
    return tokenizer


def _tokenizer(name: str, source: dict[str, Any]) -> Any:
    lacks_library = importlib.util.find_spec("sentencepiece") is None
    if lacks_library and not has_file(name, "tokenizer.json", source):
        for file in (file for file in _SENTENCEPIECE_FILES if has_file(name, file, source)):
            raise UsageError(
                f"The tokenizer of {name} is only the SentencePiece file {file}, which needs an extra: "
                f"{storage.install_command('sentencepiece')}"
            )
    return transformers.AutoTokenizer.from_pretrained(name, **source)


def _check_unused(model: Any, unused: Iterable[str], name: str, role: Role) -> None:
    """Another task's head may go unused. A weight inside one of the model's own layers may not."""
    layers = {key.removeprefix(f"{model.base_model_prefix}.") for key, _ in model.named_modules()}
    for key in sorted(unused):
        layer = re.match(r"(.+?\.\d+)\..+\.weight$", key.removeprefix(f"{model.base_model_prefix}."))
        if layer and layer[1] in layers:
            raise UsageError(
                f"`{_keyword(role)}` {name} has weights that this release of transformers would leave out, "
                f"such as {key}, so its output would be wrong. Serve it with the release that trained it, "
                "and give a function that calls it."
            )


@contextmanager
def _asking_for_no_conversion() -> Iterator[None]:
    """For a model with only .bin weights, transformers would have the hub open a pull request on it."""
    was_set = _NO_CONVERSION in os.environ
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(_NO_CONVERSION, None)


@contextmanager
def _explained(name: str, role: Role) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each file format and architecture raises its own kind
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"`{_keyword(role)}` {name} needs to run code that ships with the model. "
                "If you have read that code and trust it, add `trust_remote_code=True`."
            ) from error
        raise UsageError(
            f"`{_keyword(role)}` {name} cannot be loaded: {_first_line(error)}. {_takes(role)}"
        ) from error


def _check_vocabulary(tokenizer: Any, name: str, role: Role) -> None:
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UsageError(
            f"`{_keyword(role)}` {name} has no tokenizer files. Save the tokenizer beside the model."
        )


def _reads_ahead(model: Any) -> bool:
    """Whether a later token moves an earlier prediction. BERT's kind loads as a causal model, and does."""
    last = model.get_input_embeddings().weight.shape[0] - 1
    texts = (torch.tensor([[last // 2, token]]) for token in (last // 3, last))
    first, second = (model(ids, attention_mask=torch.ones_like(ids)).logits[0, 0].float() for ids in texts)
    # Experts see other batches when a later token changes, so a causal model may still round differently.
    rounding = max(1e-4, 8 * torch.finfo(model.dtype).eps)
    return bool((first - second).abs().max() > rounding * first.abs().max())


def _keyword(role: Role) -> str:
    """The setting that names the model."""
    return "classifier" if role == "guard" else role


def _takes(role: Role) -> str:
    return f"`{_keyword(role)}` takes {_NEEDS[role]}."


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
