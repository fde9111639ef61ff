"""What a worker needs to load a model: its name and revision, and where to run it.

This module does not import torch.
"""

import os
from dataclasses import dataclass

# A PEFT adapter's revision is its own, then this separator, and then the revision of its base model.
BASE_SEPARATOR = "+"


@dataclass(frozen=True)
class ModelRef:
    """A reference to one version of a model, from which every worker loads the same weights."""

    # A name on the Hugging Face hub, an absolute path, or the URL of a folder in a bucket.
    name: str
    # A hub commit, or a digest of a folder.
    revision: str | None = None
    trust_remote_code: bool = False
    # The paths in a folder that make the model. By default, all the files at its top.
    files: tuple[str, ...] = ()

    @property
    def is_folder(self) -> bool:
        """Whether the name is a folder, on disk or in a bucket, and not a name on the hub."""
        return os.path.isabs(self.name) or "://" in self.name


@dataclass(frozen=True)
class Placement:
    """The names of the device and the dtype in which networks run. Each worker resolves them for itself."""

    device: str = "cpu"
    # "auto" is float32, except that a guard on a GPU keeps the type in which it was saved.
    dtype: str = "float32"
