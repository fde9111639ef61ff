"""A language model that is asked a question about each text, by its hub name or its folder."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from causal_ate.classifiers.prompts import Prompt
from causal_ate.classifiers.protocol import CHECK_TEXTS, Classifier, Options
from causal_ate.classifiers.scorer import Scorer, TextScorer
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.sampling import Cost
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.runtime.hashing import fingerprint
from causal_ate.table.store import Store

if TYPE_CHECKING:
    from causal_ate.networks.guard_prompts import PromptTokens
    from causal_ate.networks.tokens import Pretrained

# In a revision, the model's comes before this, and a digest of the prompt and the answers after it.
_ASKED = ":"


class LocalGuard(Classifier):
    """Its score is the target's share of the probability that the model gives to all the answers."""

    is_fallback, chosen_by = True, "prompt"
    cost, is_known_by_revision, needs_torch = Cost.NETWORK, True, True
    options = ("target", "prompt", "answers", "request", "context_column")
    texts_per_call = 256
    model: ModelRef
    saved_dtype: str

    @classmethod
    def recognises(cls, given: Any) -> bool:
        return isinstance(given, str | os.PathLike)

    def __init__(self, given: str | os.PathLike[str] | ModelRef, options: Options) -> None:
        self._prompt = prompt = Prompt.of(options)
        from causal_ate.networks import guard, guard_prompts, guard_weights, loading

        if not isinstance(given, ModelRef):
            given = loading.resolve(os.fspath(given), "guard", options.trust_remote_code)
        self.model, self.name = given, given.name
        self.targets = prompt.targets(options, self.name)
        self.meter.charge(len(CHECK_TEXTS))
        pretrained, self.saved_dtype = guard_weights.for_checks(given)
        self._verdict, self.untestable = guard.find_verdict(
            pretrained, self._tokens(pretrained, reply=1), CHECK_TEXTS, prompt.answers, self.name
        )
        unused = [field for field in prompt.request if field not in guard_prompts.TEMPLATE_FIELDS]
        if self.untestable:
            self.warning = (
                f"The scores of `classifier` {self.name} can clear no word: {self.untestable}. Spell the "
                "`answers` as the model does, and let `prompt` ask for nothing else. If the guard reasons "
                "before its verdict, serve it and give its URL."
            )
        elif unused:
            self.warning = f"Only a server reads these fields of `request`: {', '.join(unused)}."
        self.revision = f"{given.revision}{_ASKED}{fingerprint([*prompt.identity, self._verdict])}"

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> dict[str, Floats]:
        """Score a few texts as a check. Any more go to the scorer that `load` returns."""
        from causal_ate.networks import guard, guard_weights

        pretrained, _ = guard_weights.for_checks(self.model)
        prompts = _each(self._tokens(pretrained, self._verdict.length).ids, texts, contexts)
        return self._shares(guard.own_call(pretrained.model, prompts, self._verdict))

    def load(self, placement: Placement) -> Scorer:
        from causal_ate.networks import devices, guard, guard_weights
        from causal_ate.networks.prefix_trees import common_start

        device = devices.choose_device(placement.device)
        dtypes = guard_weights.dtypes_to_try(placement.dtype, self.saved_dtype, device)
        tokens = self._tokens(guard_weights.placed(self.model, device, dtypes[0]), self._verdict.length)
        start = common_start([tokens.ids(each, each) for each in ("A", "z", "1", "?")])
        fast = guard.FastGuard(self.model, device, dtypes, self._verdict, start, self.meter.charge)

        def predict(texts: list[str], contexts: list[str] | None = None) -> dict[str, Floats]:
            return self._shares(fast(_each(tokens.ids, texts, contexts)))

        def are_cut(texts: list[str], contexts: list[str] | None = None) -> list[bool]:
            return _each(tokens.is_cut, texts, contexts)

        return TextScorer(predict, self.name, self.targets, False, are_cut, self.meter, self.texts_per_call)

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self:
        """A hub model at the table's commit. A folder as it is now."""
        built = table.manifest["models"]["classifier"]
        if options.prompt is None:
            raise UsageError(
                f"The table was built with {built['name']} as a guard, and does not hold its prompt. Give "
                "the same `prompt` again, with any `request`, or the guard's scores with `score_column`."
            )
        pinned = ModelRef(
            built["name"], str(built["revision"]).rpartition(_ASKED)[0], options.trust_remote_code
        )
        return cls(pinned.name if pinned.is_folder else pinned, options)

    def _tokens(self, pretrained: "Pretrained", reply: int) -> "PromptTokens":
        """Return the maker of prompts that leave room for a `reply` of that many tokens."""
        from causal_ate.networks.guard_prompts import PromptTokens
        from causal_ate.networks.tokens import input_limit

        room = input_limit(pretrained) - reply
        return PromptTokens(pretrained.tokenizer, self._prompt.chat, room, self.name)

    def _shares(self, log_probabilities: Floats) -> dict[str, Floats]:
        from scipy import special

        return self._prompt.scores(special.softmax(log_probabilities, 1), self.targets)


def _each(function: Callable[[str, str], Any], texts: list[str], contexts: list[str] | None) -> list[Any]:
    return list(map(function, texts, contexts or [""] * len(texts)))
