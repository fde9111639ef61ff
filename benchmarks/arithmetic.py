"""The arithmetic that the fast path needs: no padding, no unread row and no repeat.

Run as a script, this is `causal-ate` with a count of its FLOPs.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from causal_ate.networks.encoder import PackedEncoder


def multiply_adds(
    config: Any, outputs: int, sequences: Sequence[Sequence[int]], backward_passes: int
) -> float:
    """Return the multiply-adds that an encoder needs for `sequences`, with its backward passes."""
    width, full_layers = config.hidden_size, config.num_hidden_layers - 1
    inner = getattr(config, "intermediate_size", None) or config.hidden_dim
    layer = 4 * width**2 + 2 * width * inner
    tokens = sum(map(len, sequences))
    repeated = tokens - len({place for ids in sequences for place in enumerate(ids)})
    attention = 2 * width * sum(len(ids) ** 2 for ids in sequences)
    last_layer = len(sequences) * layer + 2 * config.num_attention_heads * width * tokens
    head = len(sequences) * width * (width + outputs)
    forward = full_layers * (tokens * layer + attention) - 3 * width**2 * repeated + last_layer + head
    # Relevance does not flow through queries and keys.
    backward = full_layers * (tokens * (layer - 2 * width**2) + attention) + last_layer + head
    return float(forward + backward_passes * backward)


def _main(count_file: str, *arguments: str) -> int:
    """Run the command line, write its FLOPs to `count_file`, and return its exit status.

    The count is for one target. A masked LM's head is counted over its whole vocabulary.
    """
    from causal_ate import cli  # the GPU benchmark imports this file without the libraries of a build

    make, rows, counts = PackedEncoder.__init__, PackedEncoder.rows, []

    def remembering(self: Any, model: Any, *more: Any) -> None:
        make(self, model, *more)
        is_mlm = type(model).__name__.endswith("ForMaskedLM")
        self.counted = model.config, model.config.vocab_size if is_mlm else model.config.num_labels

    def counting(self: Any, sequences: Any, positions: Any, *tape: Any) -> Any:
        counts.append(multiply_adds(*self.counted, sequences, sum(each is not None for each in tape)))
        return rows(self, sequences, positions, *tape)

    PackedEncoder.__init__, PackedEncoder.rows = remembering, counting
    status = cli.main(arguments)
    Path(count_file).write_text(str(2 * sum(counts)))
    return int(status)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
