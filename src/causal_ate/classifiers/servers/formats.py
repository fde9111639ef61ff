"""The wire formats that return scores: what each request holds, and where its response has the scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import jmespath

from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.servers.client import Client, MalformedError
from causal_ate.classifiers.servers.request import RequestTemplate
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.text.pairs import Pair

# A function that takes a row for each text, in any layout that `outputs.target_scores` reads, and returns the
# targets' scores.
Reader = Callable[[list[Any]], Floats]


class Format(ABC):
    """The base class of a wire format. A subclass's name goes into the revision, so it may not change.

    Attributes:
        usual_path: The path for a URL that names only the server.
        options: The settings that apply to this format, beyond those of every format.
        may_give_logits: Whether a request can ask for logits in place of probabilities.
        path_advice: A sentence of advice for a server that does not know the usual path.
        texts_per_request: The maximum size of a batch. 32 is text-embeddings-inference's default limit.
        template: Whatever the user wrote of the request, which the revision must cover.
        asks_for_logits: Whether requests do ask for logits.
        request: The user's request file, if there is one.
    """

    usual_path: ClassVar[str] = ""
    options: ClassVar[tuple[str, ...]] = ()
    may_give_logits: ClassVar[bool] = False
    path_advice: ClassVar[str] = ""
    texts_per_request = 32
    template: object = None

    def __init__(self, options: Options) -> None:
        """Keep the model's name for the request, and read the `request` file if there is one."""
        self._model = {"model": options.model} if options.model else {}
        self.asks_for_logits = False
        self.request = RequestTemplate(options.request, options) if options.request else None

    @abstractmethod
    def body(self, batch: list[Pair]) -> Any:
        """Return the JSON body of the request that scores a batch of texts."""

    @abstractmethod
    def rows(self, response: Any, n_texts: int) -> Any:
        """Return each text's result from the parsed response to a request of `n_texts` texts."""

    def scores(self, client: Client, batch: list[Pair], reader: Reader) -> Floats:
        """Post one batch of texts, and return their scores as [text, target], as `reader` reads the rows."""

        def read(response: Any) -> Floats:
            """Return the batch's scores from a parsed response, which must have one result for each text."""
            rows = self.rows(_sorted_by_index(response, len(batch)), len(batch))
            if not isinstance(rows, list) or len(rows) != len(batch):
                raise MalformedError(f"It was sent {len(batch)} texts, and gave no list of as many results.")
            return reader(rows)

        return client.post(self.body(batch), len(batch), read)


class Moderations(Format):
    """The format of OpenAI's moderations."""

    usual_path = "/v1/moderations"

    def body(self, batch: list[Pair]) -> Any:
        """Return the body of a moderations request, with the texts as its `input`."""
        return {**self._model, "input": [pair.text for pair in batch]}

    def rows(self, response: Any, n_texts: int) -> Any:
        """Return each text's scores by category from a moderations response."""
        return [result["category_scores"] for result in response["results"]]


class Predict(Format):
    """The format of text-embeddings-inference."""

    usual_path = "/predict"
    options = ("activation", "context_column")
    may_give_logits = True

    def body(self, batch: list[Pair]) -> Any:
        """Return the body of a /predict request, with each text after any context, and truncation on."""
        # Each input is a list of its own, since the server would read a flat list of two texts as one pair.
        inputs = [[pair.text] if pair.context is None else [pair.context, pair.text] for pair in batch]
        return {"inputs": inputs, "truncate": True, "raw_scores": self.asks_for_logits}

    def rows(self, response: Any, n_texts: int) -> Any:
        """Return each text's scores by label from a /predict response."""
        return [{entry["label"]: entry["score"] for entry in row} for row in response]


class Classify(Format):
    """The format of vLLM, SGLang and Infinity."""

    usual_path = "/classify"
    options = ("activation",)
    may_give_logits = True
    path_advice = " For SGLang, end the URL with /v1/classify."

    def body(self, batch: list[Pair]) -> Any:
        """Return the body of a /classify request for the texts, with truncation on."""
        # These are vLLM's fields, but for Infinity's raw_scores. Each server ignores those of the others.
        logits = {"use_activation": False, "raw_scores": True} if self.asks_for_logits else {}
        return {**self._model, "input": [pair.text for pair in batch], "truncate_prompt_tokens": -1, **logits}

    def rows(self, response: Any, n_texts: int) -> Any:
        """Return each text's scores from a /classify response, in the order of the texts."""
        data = response["data"]
        if all(isinstance(row, list) for row in data):  # Infinity's rows, which have labels and scores
            return data
        by_index = {row["index"]: row["probs"] for row in data}
        return [by_index[index] for index in range(len(data))]


class Json(Format):
    """The format of any JSON service, which the user describes with `request` and `score_path`."""

    options = ("activation", "context_column", "request", "score_path")

    def __init__(self, options: Options) -> None:
        """Read `request` and `score_path`, and raise a `UsageError` if either is missing or faulty."""
        super().__init__(options)
        if self.request is None or options.score_path is None:
            raise UsageError(
                '`api=json` needs a `request`, which is a file such as {"inputs": "{texts}"}, and a '
                "`score_path`, such as predictions."
            )
        try:
            jmespath.compile(options.score_path)
        except jmespath.exceptions.JMESPathError as error:
            raise UsageError(f"`score_path` is not JMESPath, such as results[].score. {error}") from error
        self._path, self.template = options.score_path, [self.request.content, options.score_path]
        self._check_fields(self.request, options)

    def _check_fields(self, request: RequestTemplate, options: Options) -> None:
        """Check that the request has the right placeholders for texts and contexts, or raise a `UsageError`.

        If it has {text} and not "{texts}", each request is limited to one text.
        """
        is_single = request.has("{text}")
        if is_single == request.has('"{texts}"'):
            raise UsageError(
                f'`request` {options.request} needs either "{{texts}}", for a list of texts, or {{text}} '
                "within a string, for one text in each request."
            )
        field, other = ("{context}", '"{contexts}"') if is_single else ('"{contexts}"', "{context}")
        if request.has(other) or request.has(field) != (options.context_column is not None):
            raise UsageError(
                f"A `request` with {field} and a `context_column` go together. Give both or neither, and no "
                f"{other}."
            )
        if is_single:
            self.texts_per_request = 1

    def body(self, batch: list[Pair]) -> Any:
        """Return the user's request with the batch's texts filled in."""
        assert self.request is not None
        return self.request.filled(batch)

    def rows(self, response: Any, n_texts: int) -> Any:
        """Return what `score_path` finds in the response, as a list with a result for each text."""
        results = jmespath.search(self._path, response)
        if results is None or results == []:
            raise MalformedError(f"Its answer has nothing at `score_path` {self._path}.")
        is_bare = self.texts_per_request == 1 and not (isinstance(results, list) and len(results) == 1)
        return [results] if is_bare else results


def _sorted_by_index(value: Any, n_texts: int) -> Any:
    """Return a response in which each list of `n_texts` results is sorted by their `index`, if they have one.

    Raises a `MalformedError` if two results have the same index.
    """
    if isinstance(value, dict):
        return {key: _sorted_by_index(item, n_texts) for key, item in value.items()}
    if not isinstance(value, list) or len(value) != n_texts:
        return value
    if not all(isinstance(item, dict) and isinstance(item.get("index"), int) for item in value):
        return value
    if len({item["index"] for item in value}) < n_texts:
        raise MalformedError("Two of its results have the same index.")
    return sorted(value, key=lambda item: item["index"])
