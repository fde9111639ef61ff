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
from causal_ate.networks.references import BASE_SEPARATOR, ModelRef
from causal_ate.networks.tokens import Pretrained
from causal_ate.runtime import storage

_ADAPTER_CONFIG = "adapter_config.json"

# The first argument of `from_pretrained`, and its keywords.
Location = tuple[str, dict[str, Any]]

# How the name of a classifier's last weight ends. That weight has a row for each label.
_HEAD_WEIGHTS = (".classifier.weight", ".classifier.out_proj.weight", ".score.weight")

# What a model is loaded for. "model" generates text, and "checkpoint" is scored in a memorisation profile.
Role = Literal["mlm", "classifier", "guard", "model", "checkpoint"]

_AUTO_CLASSES = {
    "mlm": "AutoModelForMaskedLM",
    "classifier": "AutoModelForSequenceClassification",
    "guard": "AutoModelForCausalLM",
    "model": "AutoModelForCausalLM",
    "checkpoint": "AutoModelForCausalLM",
}
# What each role's setting takes, for error messages.
_EXPECTED_MODELS = {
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


def has_file(name: str, file: str, options: dict[str, Any]) -> bool:
    """Return whether the model `name`, in a folder or on the hub, has `file` at the revision in `options`.

    A file on the hub is downloaded into the cache.
    """
    try:
        return transformers.utils.cached_file(name, file, revision=options.get("revision")) is not None
    except OSError:
        return False


def adapter_base(name: str, revision: str | None) -> tuple[str, str | None]:
    """Return the name and any revision of the base model that the PEFT adapter `name` was trained on."""
    with open(str(transformers.utils.cached_file(name, _ADAPTER_CONFIG, revision=revision)), "rb") as stream:
        config = json.load(stream)
    return config["base_model_name_or_path"], config.get("revision")


def load_merged(
    auto_class: Any, dtype: Any, adapter: Location, base: Location
) -> tuple[Any, list[str], Location]:
    """Load a PEFT adapter's base model, and merge the adapter into its weights.

    Args:
        auto_class: The transformers class that loads the base model for the task.
        dtype: The dtype in which to load it.
        adapter: Where the adapter is.
        base: Where the base model is.

    Returns:
        The merged model, the names of the weights that neither the base nor the adapter has, and where the
        tokenizer is.
    """
    (name, options), (base_name, base_options) = adapter, base
    if importlib.util.find_spec("peft") is None:
        raise UsageError(f"{name} is a PEFT adapter, which needs an extra: {storage.install_command('peft')}")
    import peft

    revision = options.get("revision")
    weights = peft.utils.load_peft_weights(name, "cpu", revision=revision)
    if has_file(name, "config.json", options):
        config = transformers.AutoConfig.from_pretrained(name, **options)
    else:
        config = transformers.AutoConfig.from_pretrained(base_name, **base_options)
        # An adapter does not record its labels, but its head shows how many there are.
        head_sizes = [len(weight) for key, weight in weights.items() if key.endswith(_HEAD_WEIGHTS)]
        if head_sizes and head_sizes[-1] != config.num_labels:
            config.num_labels = head_sizes[-1]
    model, report = auto_class.from_pretrained(
        base_name, config=config, dtype=dtype, output_loading_info=True, **base_options
    )
    missing = [
        key
        for key in report["missing_keys"]
        if not any(adapter_key.endswith(f".{key}") for adapter_key in weights)
    ]
    merged = peft.PeftModel.from_pretrained(model, name, revision=revision).merge_and_unload()
    tokenizer_location = adapter if has_file(name, "tokenizer_config.json", options) else base
    return merged, missing, tokenizer_location


def resolve(name: str, role: Role, trust_remote_code: bool = False, revision: str | None = None) -> ModelRef:
    """Return a reference that pins a hub name to its revision's current commit, or a folder to its content.

    An adapter's base model is pinned with it.

    Args:
        name: A name on the hub, or a folder on disk or in a bucket.
        role: What the model is for, which decides the wording of errors.
        trust_remote_code: Whether code that ships with the model may run when it is loaded.
        revision: A branch, tag or commit on the hub. By default, the main branch.
    """
    ref = _pin(name, role, trust_remote_code, revision)
    if not storage.is_local(name) and not storage.exists(storage.join(name, _ADAPTER_CONFIG)):
        return ref  # it is in a bucket and is no adapter, so nothing needs downloading yet
    location = ref.name if os.path.isdir(ref.name) else _location(ref, role)[0]
    options = {"revision": None if ref.is_folder else ref.revision}
    if not has_file(location, _ADAPTER_CONFIG, options):
        return ref
    with _explaining_errors(name, role):
        base_name, base_revision = adapter_base(location, options["revision"])
    base_ref = _pin(base_name, role, trust_remote_code, base_revision)
    return replace(ref, revision=f"{ref.revision}{BASE_SEPARATOR}{base_ref.revision}")


def _pin(name: str, role: Role, trust_remote_code: bool, revision: str | None) -> ModelRef:
    """Return a reference to a folder's present content or a hub model's commit, without any base model."""
    if not storage.is_local(name) or os.path.isdir(name):
        folder = storage.absolute(name)
        return ModelRef(folder, folders.content_digest(folder, _setting(role)), trust_remote_code)
    try:
        options = {"revision": revision}
        is_adapter = not has_file(name, "config.json", options) and has_file(name, _ADAPTER_CONFIG, options)
        config_file = _ADAPTER_CONFIG if is_adapter else "config.json"
        config_path = transformers.utils.cached_file(name, config_file, revision=revision)
    except (OSError, ValueError) as error:
        wanted = f"its revision {revision}" if revision else "a model of that name"
        raise UsageError(
            f"`{_setting(role)}` {name}: there is no such folder, and the Hugging Face hub did not give "
            f"{wanted} ({_first_line(error)}). Check the spelling and your access; {_what_it_takes(role)}"
        ) from error
    # The hub's cache keeps each file under snapshots/<commit>/.
    return ModelRef(name, Path(str(config_path)).parent.name, trust_remote_code)


def load(ref: ModelRef, role: Role) -> Pretrained:
    """Return the model and its tokenizer, on the CPU. The process caches the last four that it loaded."""
    with _LOCK:
        return _load_cached(ref, role)


@lru_cache(maxsize=4)
def _load_cached(ref: ModelRef, role: Role) -> Pretrained:
    """Load and cache a model: one that generates text in its saved dtype, and any other in float32."""
    # A generator may be too large to load in a wider type than it was saved in.
    return load_uncached(ref, role, "auto" if role == "model" else torch.float32)


@contextmanager
def quietly() -> Iterator[None]:
    """Turn off transformers' warnings and progress bars within the block, and then restore its settings.

    We check and report for ourselves what transformers would log.
    """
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
    """Load a model and its tokenizer on the CPU, and check that they suit `role`.

    An adapter is merged into its base model. The model is in evaluation mode, and needs no gradients.

    Args:
        ref: The model, as `resolve` pinned it.
        role: What the model is for, which chooses its class.
        dtype: The dtype of its weights, or "auto" for the one in which they were saved.

    Raises:
        UsageError: If the model cannot be loaded, lacks trained weights or a tokenizer, or is of the wrong
            kind.
    """
    revision, _, pinned_base_revision = (ref.revision or "").partition(BASE_SEPARATOR)
    name, options = _location(replace(ref, revision=revision or None), role)
    auto_class = getattr(transformers, _AUTO_CLASSES[role])
    with _explaining_errors(ref.name, role), _asking_for_no_conversion():
        if has_file(name, _ADAPTER_CONFIG, options):
            base_name, named_base_revision = adapter_base(name, options.get("revision"))
            is_folder = os.path.isdir(base_name) or not storage.is_local(base_name)
            base = ModelRef(
                storage.absolute(base_name) if is_folder else base_name,
                pinned_base_revision or named_base_revision,
            )
            base_location = _location(replace(base, trust_remote_code=ref.trust_remote_code), role)
            model, missing, (name, options) = load_merged(auto_class, dtype, (name, options), base_location)
        else:
            model, report = auto_class.from_pretrained(name, output_loading_info=True, dtype=dtype, **options)
            missing = report["missing_keys"]
            _check_unused_weights(model, report["unexpected_keys"], ref.name, role)
        tokenizer = _read_tokenizer(name, options)
        has_config = has_file(name, "config.json", options)
        # Loading a model as a causal one rewrites its config, so the saved config is read again.
        saved_config = (
            transformers.AutoConfig.from_pretrained(name, **options) if has_config else model.config
        )
    if missing := sorted(missing):
        raise UsageError(
            f"`{_setting(role)}` {ref.name} has no trained weights for this task "
            f"(it lacks {', '.join(missing[:2])}), so its output would be random. {_what_it_takes(role)}"
        )
    _check_vocabulary(tokenizer, ref.name, role)
    if role == "mlm" and tokenizer.mask_token_id is None:
        raise UsageError(f"`mlm` {ref.name} has no mask token. `mlm` takes {_EXPECTED_MODELS[role]}.")
    model.eval().requires_grad_(False)
    if role in ("guard", "model", "checkpoint") and (saved_config.is_encoder_decoder or _reads_ahead(model)):
        raise UsageError(
            f"`{_setting(role)}` {ref.name} was not trained to continue a text from left to right. "
            f"{_what_it_takes(role)}"
        )
    return Pretrained(model, tokenizer)


def _location(ref: ModelRef, role: Role) -> Location:
    """Return the name and keywords for `from_pretrained`. A folder in a bucket is downloaded first."""
    options = {"trust_remote_code": ref.trust_remote_code}
    if ref.is_folder:
        return folders.local_copy(ref, _setting(role)), options
    return ref.name, options | {"revision": ref.revision}


@quietly()
def load_tokenizer(name: str, role: Role, trust_remote_code: bool = False) -> Any:
    """Load a tokenizer alone, which needs no weights beside it, and check that it has a vocabulary."""
    with _explaining_errors(name, role):
        tokenizer = _read_tokenizer(name, {"trust_remote_code": trust_remote_code})
    _check_vocabulary(tokenizer, name, role)
    return tokenizer


def _read_tokenizer(name: str, options: dict[str, Any]) -> Any:
    """Load the tokenizer of `name`, or raise `UsageError` if it needs SentencePiece and that is missing."""
    lacks_library = importlib.util.find_spec("sentencepiece") is None
    if lacks_library and not has_file(name, "tokenizer.json", options):
        file = next((file for file in _SENTENCEPIECE_FILES if has_file(name, file, options)), None)
        if file is not None:
            raise UsageError(
                f"The tokenizer of {name} is only the SentencePiece file {file}, which needs an extra: "
                f"{storage.install_command('sentencepiece')}"
            )
    return transformers.AutoTokenizer.from_pretrained(name, **options)


def _check_unused_weights(model: Any, unused: Iterable[str], name: str, role: Role) -> None:
    """Raise `UsageError` if one of the saved weights in `unused` belongs inside one of the model's layers.

    The head of another task may go unused. Without a weight of its own layers, the model's output is wrong.
    """
    layers = {key.removeprefix(f"{model.base_model_prefix}.") for key, _ in model.named_modules()}
    for key in sorted(unused):
        layer = re.match(r"(.+?\.\d+)\..+\.weight$", key.removeprefix(f"{model.base_model_prefix}."))
        if layer and layer[1] in layers:
            raise UsageError(
                f"`{_setting(role)}` {name} has weights that this release of transformers would leave out, "
                f"such as {key}, so its output would be wrong. Serve it with the release that trained it, "
                "and give a function that calls it."
            )


@contextmanager
def _asking_for_no_conversion() -> Iterator[None]:
    """Stop transformers, within the block, from asking the hub to convert a model to safetensors.

    For a model with only .bin weights, that request would open a pull request on the model's repository.
    """
    was_set = _NO_CONVERSION in os.environ
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(_NO_CONVERSION, None)


@contextmanager
def _explaining_errors(name: str, role: Role) -> Iterator[None]:
    """Turn any error within the block into a `UsageError` that says why the model cannot be loaded."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each file format and architecture raises its own kind
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"`{_setting(role)}` {name} needs to run code that ships with the model. "
                "If you have read that code and trust it, add `trust_remote_code=True`."
            ) from error
        raise UsageError(
            f"`{_setting(role)}` {name} cannot be loaded: {_first_line(error)}. {_what_it_takes(role)}"
        ) from error


def _check_vocabulary(tokenizer: Any, name: str, role: Role) -> None:
    """Raise `UsageError` if the tokenizer has only special tokens, as it does when its files are missing."""
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UsageError(
            f"`{_setting(role)}` {name} has no tokenizer files. Save the tokenizer beside the model."
        )


def _reads_ahead(model: Any) -> bool:
    """Return whether a later token changes the model's prediction at an earlier one.

    A model of BERT's kind loads as a causal model without an error, and yet reads ahead.
    """
    last_id = model.get_input_embeddings().weight.shape[0] - 1
    inputs = (torch.tensor([[last_id // 2, token]]) for token in (last_id // 3, last_id))
    first, second = (model(ids, attention_mask=torch.ones_like(ids)).logits[0, 0].float() for ids in inputs)
    # In a mixture of experts, a later token changes each expert's batch, so even a causal model may round
    # differently.
    rounding = max(1e-4, 8 * torch.finfo(model.dtype).eps)
    return bool((first - second).abs().max() > rounding * first.abs().max())


def _setting(role: Role) -> str:
    """Return the name of the setting by which a user gives a model in this role."""
    return "classifier" if role == "guard" else role


def _what_it_takes(role: Role) -> str:
    """Return a sentence for an error message, which says what this role's setting takes."""
    return f"`{_setting(role)}` takes {_EXPECTED_MODELS[role]}."


def _first_line(error: Exception) -> str:
    """Return the first line of an error's message, without its full stop."""
    return str(error).strip().partition("\n")[0].rstrip(".")
