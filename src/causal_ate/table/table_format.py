"""The stored format of a table: its folders, its manifest and the checks made when it is opened."""

import json
import re
from collections.abc import Mapping
from typing import Any

from causal_ate.errors import TableError, UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.shards import Shard
from causal_ate.table.manifest import Manifest
from causal_ate.text.words import RULES, rule_of

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
AUDIT = "audit.json"
SCORES = "scores"
# The subfolders that a table may have. The first is the main one, and the others are its side folders.
FOLDERS = (
    "words",
    "phrases",
    "examples",
    "replacements",
    "results",
    SCORES,
    "contexts",
    "effects",
    "texts",
    "rejected",
    "refused",
    "classifier",
    "held_out",
    "seen",
    "groups",
    "sentences",
    "swaps",
    "probes",
    "lifts",
    "slots",
    "traffic",
)

# The manifest of a table or of a memorisation profile.
AnyManifest = Mapping[str, Any]

# A listed file lies directly in a subfolder, so that a manifest cannot point outside its table.
_SHARD_PATH = re.compile(r"\w+/\w[\w.-]*")


def all_shards(manifest: AnyManifest) -> list[Shard]:
    """Return the manifest's entries for all files, those of the main folder first."""
    return [*manifest["shards"], *manifest.get("side_shards", [])]


def side_shards(manifest: AnyManifest, folder: str) -> list[Shard]:
    """Return the manifest's entries for the files of one side folder, such as `examples`."""
    return [shard for shard in manifest.get("side_shards", []) if shard["path"].startswith(f"{folder}/")]


def write_manifest(root: str, manifest: AnyManifest) -> None:
    """Write `manifest.json` into the folder `root`, atomically."""
    storage.write_bytes(storage.join(root, MANIFEST), json.dumps(manifest, indent=2).encode() + b"\n")


def read_manifest(root: str) -> Manifest:
    """Read and validate the manifest of the table in `root`.

    It raises `TableError` if there is no table, if the manifest is damaged, or if it needs a newer release.
    """
    location = storage.join(root, MANIFEST)
    try:
        manifest = json.loads(storage.read_bytes(location))
        for name, newest in (("format_version", FORMAT_VERSION), ("word_rule_version", max(RULES))):
            if manifest[name] > newest:
                raise TableError(
                    f"{location} has {name} {manifest[name]}, and this release reads up to {newest}. "
                    "Upgrade causal-ate to open it."
                )
        rule_of(manifest)  # This raises if the manifest describes no valid word rule.
        for shard in all_shards(manifest):
            if not _SHARD_PATH.fullmatch(shard["path"]) or not {"rows", "sha256"} <= shard.keys():
                raise ValueError(f"the shard entry {shard['path']!r}")
        if sum(shard["rows"] for shard in manifest["shards"]) != manifest["counts"]["words"]:
            raise ValueError("its shards do not add up to its count of words")
    except (FileNotFoundError, NotADirectoryError):
        raise TableError(_why_no_table(root)) from None
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TableError(
            f"{location} is damaged or not a table's ({error}). Restore or rebuild it."
        ) from error
    checked: Manifest = manifest
    return checked


def tables_inside(root: str) -> list[str]:
    """Return the names of the subfolders of `root` that hold a manifest."""
    return [name for name in storage.names_in(root) if storage.exists(storage.join(root, name, MANIFEST))]


def _why_no_table(root: str) -> str:
    """Return the error message for a location with no manifest, which gives the likely cause and remedy."""
    if not storage.exists(root):
        return f"There is no table at {root}: the folder does not exist. Build one first."
    if inside := tables_inside(root):
        return f"{root} holds several tables. Name one of its folders: {', '.join(inside)}."
    return f"{root} is not a table: it has no {MANIFEST}. If its build was cut short, run that build again."


def folders_of(manifest: AnyManifest) -> set[str]:
    """Return the names of the subfolders in which the manifest lists files."""
    return {shard["path"].partition("/")[0] for shard in all_shards(manifest) if "/" in shard["path"]}


def has_effects(manifest: Manifest) -> bool:
    """Return whether the table measured the effects of words.

    A table made by `probe` did not, and has no row for any word of its corpus.
    """
    return manifest.get("has_effects", True)


def has_word_list(manifest: Manifest) -> bool:
    """Return whether the table was built with a list of `words`."""
    return bool(manifest["settings"].get("listed_words"))


def is_export_of_selected_words(manifest: Manifest) -> bool:
    """Return whether the table is an export of only the words that a list, a screen or a budget chose.

    Such an export tells nothing about the words that were passed over.
    """
    is_chosen = has_word_list(manifest) or manifest["settings"].get("strongest") or is_cut_short(manifest)
    return bool(manifest.get("exported") and is_chosen)


def is_cut_short(manifest: Manifest) -> bool:
    """Return whether a budget left out words that would otherwise have been measured."""
    return bool((budget := manifest.get("budget")) and budget["words_left_out"])
