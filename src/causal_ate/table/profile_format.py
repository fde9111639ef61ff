"""The stored format of a memorisation profile: its folders, its columns and its manifest."""

import json

import pyarrow as pa

from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.table.table_format import MANIFEST, AnyManifest, all_shards

KIND = "memorisation"
FORMAT_VERSION = 1
FOLDERS = ("profile", "summary", "panel", "rejected")
PICTURE = "profile.png"

# The difference-in-differences estimate, with its standard error and interval.
_DID = dict.fromkeys(("did", "did_se", "did_low", "did_high"), pa.float64())

PROFILE = pa.schema(
    dict.fromkeys(("cohort", "step", "base_step", "lag", "n_units"), pa.int64())
    | dict.fromkeys(("diff", "diff_se", "diff_low", "diff_high"), pa.float64())
    | _DID
)
SUMMARY = pa.schema({"lag": pa.int64(), "n_units": pa.int64(), "steps_since": pa.float64()} | _DID)
PANEL = pa.schema(
    {
        "text_id": pa.string(),
        "cohort": pa.int64(),
        "step": pa.int64(),
        "log_likelihood": pa.float64(),
        "tokens": pa.int64(),
        "windowed": pa.bool_(),
    }
)


def manifest_or_none(folder: str) -> AnyManifest | None:
    """Return the manifest of the memorisation profile in `folder`, or None if there is no readable one."""
    try:
        manifest: AnyManifest = json.loads(storage.read_bytes(storage.join(folder, MANIFEST)))
        is_readable = manifest["kind"] == KIND and manifest["format_version"] <= FORMAT_VERSION
        has_all_keys = {"settings", "input", "checkpoints"} <= manifest.keys()
        are_shards_valid = all({"path", "sha256"} <= shard.keys() for shard in all_shards(manifest))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return manifest if is_readable and has_all_keys and are_shards_valid else None
