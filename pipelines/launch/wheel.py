"""The running package as a wheel for a cluster's workers, whether it is a checkout or was installed."""

import base64
import hashlib
import importlib
import re
import zipfile
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path

from causal_ate._version import __version__

# In a checkout, the last two packages lie outside the first one's folder, so each is listed.
_ROOTS = ("causal_ate", "causal_ate.pipelines", "causal_ate.transforms")


def requirements(extras: Collection[str], pinned: bool) -> list[str]:
    """Return the requirement strings of this package with `extras`.

    If `pinned`, each is held to the version that is installed here.
    """
    needed = []
    for line in metadata.requires("causal-ate") or ():
        requirement, _, marker = line.partition(";")
        extra = re.search(r"""extra == ["'](.+?)["']""", marker)
        if extra and extra[1] not in extras:
            continue
        if pinned:
            name = re.split(r"[^\w.-]", requirement)[0]
            # A local build such as 2.6.0+cpu would leave a worker's GPU idle.
            requirement = f"{name}=={metadata.version(name).partition('+')[0]}"
        needed.append(requirement.strip())
    return needed


def write_wheel(folder: Path, dependencies: Collection[str]) -> Path:
    """Write the running package's files as a wheel in `folder`, and return its path.

    Workers install a staged package without extras, so all of `dependencies` become plain requirements.
    """
    dist_info = f"causal_ate-{__version__}.dist-info"
    headers = ["Metadata-Version: 2.1", "Name: causal-ate", f"Version: {__version__}"]
    files = dict(_package_files())
    files[f"{dist_info}/METADATA"] = _lines(
        *headers, *(f"Requires-Dist: {dependency}" for dependency in dependencies)
    )
    files[f"{dist_info}/WHEEL"] = _lines("Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any")
    records = [f"{name},sha256={_digest(content)},{len(content)}" for name, content in files.items()]
    files[f"{dist_info}/RECORD"] = _lines(*records, f"{dist_info}/RECORD,,")
    path = folder / f"causal_ate-{__version__}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def _package_files() -> Iterator[tuple[str, bytes]]:
    """Yield `(path in the wheel, content)` for each of the package's files that is not hidden or cached."""
    for package in _ROOTS:
        root = Path(importlib.import_module(package).__path__[0])
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
                yield f"{package.replace('.', '/')}/{name.as_posix()}", path.read_bytes()


def _digest(content: bytes) -> str:
    """Return the SHA-256 of `content` as a wheel's RECORD spells it: URL-safe base64 without padding."""
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _lines(*lines: str) -> bytes:
    """Return `lines` as UTF-8 bytes, each followed by a line break."""
    return "".join(f"{line}\n" for line in lines).encode()
