"""Print a table as a JSON map from token id to bias, for a server's logit_bias."""

import argparse

from causal_ate.cli import writing
from causal_ate.cli.flags import parsed
from causal_ate.cli.output import show_json, tell
from causal_ate.facade import Table, check_has_effects
from causal_ate.settings import kinds

EXAMPLES = "  causal-ate token-bias out --model openai-community/gpt2 --limit 300 > bias.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `causal-ate token-bias` to `parser`."""
    writing.add_steering_flags(parser, writing.DEFAULT_STRENGTH)
    parser.add_argument(
        "--limit",
        type=parsed(kinds.COUNT),
        metavar="N",
        help="print only the N tokens with the largest biases (default: all)",
    )


def run(options: argparse.Namespace) -> None:
    """Print the biases as JSON, and say on stderr how many of the table's words they cover."""
    table = Table.load(options.table)
    check_has_effects(table.store)

    from causal_ate.generation.steering import count_covered, token_bias
    from causal_ate.generation.writer import open_tokenizer

    tokenizer = open_tokenizer(options.model, options.trust_remote_code)
    biases = token_bias(table, tokenizer, options.strength, options.limit)
    n_covered, n_weighted = count_covered(biases, table, tokenizer)
    show_json(biases)
    beyond_limit = ", nor does one beyond --limit" if options.limit else ""
    tell(
        f"{len(biases):,} tokens cover {n_covered:,} of the {n_weighted:,} words whose effect is reliably "
        f"above 0. A word of several tokens gets no bias{beyond_limit}."
    )
