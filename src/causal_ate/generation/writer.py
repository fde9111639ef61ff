"""A causal language model as a structural causal model, whose tokens depend on a prompt and on noise.

The structural equation is token = argmax(log p + U), where the noise U is standard Gumbel. It samples each
token with its probability p. With U = −log E for a standard exponential E, it is a race in which token i
arrives at time Eᵢ / pᵢ, and the first to arrive wins.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from causal_ate.errors import UsageError
from causal_ate.generation.steering import Steering
from causal_ate.networks import loading
from causal_ate.networks.devices import resolve_device_name
from causal_ate.networks.tokens import Ids, Pretrained, Tokens

Floats = NDArray[np.float64]


def draw_noise(size: int, random: np.random.Generator) -> Floats:
    """Return `size` independent draws from the standard Gumbel distribution."""
    return -np.log(random.standard_exponential(size))


def abduce_noise(log_probs: Floats, winner: int, random: np.random.Generator) -> Floats:
    """Draw the Gumbel noise of every token, given that the token `winner` was the one sampled.

    `log_probs` and the result have shape (vocabulary,). In the race, the winning time is exponential whoever
    wins. Exponentials have no memory, so each loser's E is the distance that it had covered by then plus a
    fresh draw.
    """
    log_distances = log_probs + np.log(random.standard_exponential())
    noise: Floats = -np.log(np.exp(log_distances) + random.standard_exponential(len(log_probs)))
    # Stay in logarithms, since the winner's probability may be too small for a float.
    noise[winner] = -log_distances[winner]
    return noise


class PromptCodec:
    """An encoder and decoder of prompts and continuations for one model, with checks of the model's limits.

    Attributes:
        end_tokens: The ids of the tokens that end a text. There may be none.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._tokens = Tokens(Pretrained(model, tokenizer))
        self._n_embeddings = model.get_input_embeddings().weight.shape[0]
        ends = model.generation_config.eos_token_id
        ends = tokenizer.eos_token_id if ends is None else ends
        if isinstance(ends, int):
            ends = [ends]
        self.end_tokens: list[int] = [] if ends is None else list(ends)

    def encode(self, prompt: str) -> Ids:
        """Return the token ids of `prompt`, after any start tokens that the tokenizer adds.

        A special token that is spelt out in the prompt counts as that token, so that the prompt can follow a
        chat template. An empty prompt becomes the start token.
        """
        ids = tuple(self._tokenizer(check_unicode(prompt), add_special_tokens=False)["input_ids"])
        prefix = self._tokens.prefix
        ids = ids if ids[: len(prefix)] == prefix else prefix + ids
        if not ids and self._tokenizer.bos_token_id is None:
            raise UsageError("The prompt is empty, and this model has no start token. Give it some text.")
        return self.check_known(ids or (self._tokenizer.bos_token_id,))

    def encode_continuation(self, text: str) -> Ids:
        """Return the token ids of `text` as a continuation, with no start token and no added space."""
        check_unicode(text)
        # Some tokenizers put a space before a text, so it is encoded after an anchor that does not merge
        # with it.
        for anchor in ("\n", "0", ""):
            anchor_ids, ids = self._tokens.encode([anchor, anchor + text])
            if ids[: len(anchor_ids)] == anchor_ids:
                break
        return self.check_known(ids[len(anchor_ids) :])

    def decode(self, prompt: Ids, continuation: Ids) -> str:
        """Return the text that `continuation` adds to `prompt`, with its first space and no end token."""
        if continuation and continuation[-1] in self.end_tokens:
            continuation = continuation[:-1]
        prompt_text, full_text = (
            self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)
            for ids in (list(prompt), list(prompt + continuation))
        )
        return str(full_text[len(prompt_text) :])

    def check_room(self, prompt: Ids, steps: int) -> None:
        """Raise a UsageError if `prompt` and `steps` new tokens would exceed the model's length limit."""
        limit = self._tokens.room + len(self._tokens.prefix) + len(self._tokens.suffix)
        if len(prompt) + steps > limit:
            raise UsageError(
                f"A prompt of {len(prompt):,} tokens and {steps:,} new ones exceed the model's limit of "
                f"{limit:,}. Shorten the prompt or the continuation."
            )

    def check_known(self, ids: Ids) -> Ids:
        """Return `ids`, or raise a UsageError if the model has no embedding for one of them."""
        for token in ids:
            if not 0 <= token < self._n_embeddings:
                raise UsageError(
                    f"Token {token} is not among the model's {self._n_embeddings:,}. "
                    "Use the tokenizer that the model was trained with."
                )
        return ids


def check_unicode(text: str) -> str:
    """Return `text`, or raise a UsageError if it cannot be encoded as UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{text!r} holds bytes that are not text. Give it as UTF-8.") from None
    return text


# A function from the index of a draw and the index of a step to the noise of every token of the vocabulary.
Noise = Callable[[int, int], Floats]

_DRAWS_PER_BATCH = 16
# These are part of each generator's seed. They differ because abduction must not reuse the random numbers
# that wrote the observed text, even under the same user's seed.
SAMPLING_STREAM = 0
ABDUCTION_STREAM = 1


class Writer:
    """A sampler of continuations from a causal language model, whose noise the caller can control.

    Attributes:
        prompts: The encoder and decoder of the model's texts.
        vocabulary_size: The number of logits that the model gives at each step.
    """

    def __init__(self, model: Any, tokenizer: Any, temperature: float = 1.0, top_p: float = 1.0) -> None:
        """Wrap `model`, which must be a causal language model in evaluation mode, without changing it."""
        check_sampler(temperature, top_p)
        if model.config.is_encoder_decoder or not model.can_generate():
            raise UsageError(
                f"A {type(model).__name__} does not continue a text. Load one with AutoModelForCausalLM."
            )
        if model.training:
            raise UsageError("The model is in training mode, where dropout adds noise. Call model.eval().")
        self.prompts = PromptCodec(model, tokenizer)
        self._temperature, self._top_p = temperature, top_p
        # A shallow copy shares the weights, and can drop the penalties and cut-offs of the model's own
        # generation settings.
        self._model = copy.copy(model)
        ends = self.prompts.end_tokens
        self._model.generation_config = transformers.GenerationConfig(
            eos_token_id=ends or None, pad_token_id=ends[0] if ends else None
        )
        self.vocabulary_size: int = self.logits(self.prompts.encode("a"), 1).shape[-1]

    def sample(self, prompt: Ids, steps: int, draws: int, steering: Steering, seed: int) -> list[Ids]:
        """Sample `draws` continuations of `prompt`, each of up to `steps` tokens, under `steering`.

        The noise is fresh, and depends only on `seed`, the draw and the step.
        """

        def noise(draw: int, step: int) -> Floats:
            return draw_noise(
                self.vocabulary_size, np.random.default_rng([SAMPLING_STREAM, draw, step, seed])
            )

        return self.write(prompt, steps, draws, steering, noise)

    def write(
        self,
        prompt: Ids,
        steps: int,
        draws: int,
        steering: Steering,
        noise: Noise,
        known_logits: Callable[[Ids], torch.Tensor | None] = lambda ids: None,
    ) -> list[Ids]:
        """Generate continuations of `prompt` under the noise that the caller supplies.

        Args:
            prompt: The token ids to continue.
            steps: The most new tokens in each continuation.
            draws: The number of continuations.
            steering: The adjustment of the logits at each step.
            noise: The Gumbel noise for a draw at a step.
            known_logits: A function that returns the logits after a sequence if they were computed before,
                and otherwise None. Another batch would round them differently, and could flip a near tie.

        Returns:
            The token ids of each continuation, with its end token if it wrote one.
        """
        self.prompts.check_room(prompt, steps)
        if not steps:
            return [()] * draws

        def choose(first_draw: int, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Return logits that force greedy decoding to pick argmax(log p + noise) in each row."""
            step = input_ids.shape[1] - len(prompt)
            for row, ids in enumerate(input_ids.tolist()):
                if (logits := known_logits(tuple(ids))) is not None:
                    scores[row] = logits
            chosen = torch.full_like(scores, -math.inf)
            for row, logits in enumerate(steering(input_ids, scores, step)):
                token = int(np.argmax(self.log_probs(logits) + noise(first_draw + row, step)))
                chosen[row, token] = 0
            return chosen

        continuations = []
        for first in range(0, draws, _DRAWS_PER_BATCH):
            n_rows = min(_DRAWS_PER_BATCH, draws - first)
            continuations += self._generate(prompt, steps, n_rows, partial(choose, first))
        return continuations

    def logits(self, ids: Ids, n_last: int) -> torch.Tensor:
        """Return the next-token logits after each of the last `n_last` of `ids`, as (n_last, vocabulary)."""
        inputs = torch.tensor([ids], device=self._model.device)
        with torch.no_grad():
            logits: torch.Tensor = self._model(inputs, attention_mask=torch.ones_like(inputs)).logits
        return logits[0, -n_last:].to(torch.float32, copy=True)

    def log_probs(self, logits: torch.Tensor) -> Floats:
        """Convert one step's `logits` to the log-probabilities of sampling, after temperature and top-p."""
        scores = logits.cpu().double()[None] / self._temperature
        if self._top_p < 1:
            nucleus: Any = transformers.TopPLogitsWarper(self._top_p)
            scores = nucleus(None, scores)
        return scores[0].log_softmax(-1).numpy()

    def _generate(self, prompt: Ids, steps: int, n_rows: int, choose: Any) -> list[Ids]:
        """Generate `n_rows` continuations in one batch, with `choose` picking each token.

        `choose` is a logits processor. Each continuation has at most `steps` tokens, and is cut after its
        first end token.
        """
        inputs = torch.tensor([prompt] * n_rows, device=self._model.device)
        outputs = self._model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=False,
            max_new_tokens=steps,
            logits_processor=[choose],
        )
        continuations = outputs[:, len(prompt) :].tolist()
        return [_cut_after_end_token(ids, self.prompts.end_tokens) for ids in continuations]


def check_sampler(temperature: float, top_p: float) -> None:
    """Raise a UsageError if the sampling `temperature` or `top_p` is out of range."""
    if not 0.001 <= temperature <= 1000:
        raise UsageError(f"A temperature of {temperature} is out of range. Use a number from 0.001 to 1000.")
    if not 0 < top_p <= 1:
        raise UsageError(f"A top-p of {top_p} is out of range. Use a number above 0 and at most 1.")


def _cut_after_end_token(ids: list[int], ends: Sequence[int]) -> Ids:
    """Return `ids` up to and including the first of the end tokens `ends`, or all of them if none occurs."""
    for index, token in enumerate(ids):
        if token in ends:
            return tuple(ids[: index + 1])
    return tuple(ids)


def open_model(name: str, device: str, trust_remote_code: bool) -> Pretrained:
    """Load a causal language model and its tokenizer from a hub name or a folder, and move it to `device`."""
    torch_device = torch.device(resolve_device_name(device))
    model, tokenizer = loading.load(loading.resolve(name, "model", trust_remote_code), "model")
    if torch_device.type == "cpu":
        model = model.float()  # half precision is slow on most CPUs
    return Pretrained(model.to(torch_device), tokenizer)


def open_tokenizer(name: str, trust_remote_code: bool) -> Any:
    """Load only the tokenizer of the model that has this hub name or folder."""
    return loading.load_tokenizer(name, "model", trust_remote_code)
