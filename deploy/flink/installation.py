"""Flink, Beam's job server and a Python environment with our wheel, all cached under build/flink."""

import hashlib
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from failure import ClusterError

HERE = Path(__file__).resolve().parent
_PROJECT = HERE.parents[1]
CACHE = _PROJECT / "build" / "flink"
_ENVIRONMENT = CACHE / "python"
BIN = _ENVIRONMENT / "bin"
# The job server uploads its class path with every job, except what lies under a "gradle/wrapper". Flink has
# these jars on its own class path, and the upload would take longer than a small job.
JOB_SERVER_JARS = CACHE / "job-server" / "gradle" / "wrapper"
LOOPBACK_JAR = CACHE / "job-server" / "loopback.jar"
FLINK_JARS = CACHE / "flink" / "pyflink" / "lib"

_FLINK = "1.20.5"
_POM = HERE / "pom.xml"
_LOOPBACK = HERE / "Loopback.java"
_SOURCES = ("pyproject.toml", "setup.py", "README.md", "LICENSE", "src", "pipelines", "transforms")
# What each cached part is called in a message, by the name of its stamp file.
_DESCRIPTIONS = {
    "environment": "a Python environment with Beam",
    "flink": f"Flink {_FLINK}",
    "job-server": "Beam's job server",
    "wheel": "causal-ate from this checkout",
}


def install() -> None:
    """Install whichever of the environment, Flink, the job server and the wheel is missing or stale."""
    beam = ElementTree.parse(_POM).findtext("{*}properties/{*}beam.version")
    environment = f"{beam} {_ENVIRONMENT} {sys.prefix} {sys.version}"
    _unless_cached("environment", environment, lambda: _make_environment(f"apache-beam=={beam}"))
    _unless_cached("flink", _FLINK, _fetch_flink)
    _unless_cached("job-server", _POM.read_text() + _LOOPBACK.read_text(), _fetch_job_server)
    with tempfile.TemporaryDirectory() as folder:
        # From a copy, because setuptools would add whatever an earlier build left in build/lib.
        digest = _copy_sources(Path(folder))
        _unless_cached("wheel", f"{environment} {digest}", lambda: _install_wheel(Path(folder)))
    imported = _run(BIN / "python", "-P", "-c", "import causal_ate; print(causal_ate.__file__)").strip()
    if not Path(imported).is_relative_to(_ENVIRONMENT):
        raise ClusterError(f"{imported} hides the built wheel. Take its folder out of PYTHONPATH.")


def _unless_cached(name: str, version: str, make: Callable[[], None]) -> None:
    """Call `make` and stamp the part `name` with `version`, unless it has that stamp already."""
    stamp = CACHE / f"{name}.stamp"
    if stamp.exists() and stamp.read_text() == version:
        return
    print(f"Installing {_DESCRIPTIONS[name]} in {CACHE}", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    make()
    stamp.write_text(version)


def _make_environment(beam: str) -> None:
    """Create a fresh virtual environment, and install the requirement `beam` in it."""
    (CACHE / "wheel.stamp").unlink(missing_ok=True)
    venv.create(_ENVIRONMENT, clear=True, symlinks=True, with_pip=True)
    # Borrows torch and the rest. Python reads no .pth file there, so an editable install stays unseen.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(_ENVIRONMENT)}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    _pip("install", "--no-compile", beam)


def _fetch_flink() -> None:
    """Fetch Flink's jars from the Python package that holds them, since Maven cannot."""
    target = CACHE / "flink"
    shutil.rmtree(target, ignore_errors=True)
    _pip("install", "--no-deps", "--target", target, f"apache-flink-libraries=={_FLINK}")


def _fetch_job_server() -> None:
    shutil.rmtree(CACHE / "job-server", ignore_errors=True)
    goal = ("dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={JOB_SERVER_JARS}")
    _run("mvn", "--batch-mode", "--quiet", "--file", _POM, *goal)
    _run("java", "--class-path", JOB_SERVER_JARS / "*", _LOOPBACK, LOOPBACK_JAR)


def _copy_sources(target: Path) -> str:
    """Copy the project's sources to `target`, and return a digest of them."""
    for name in _SOURCES:
        if (_PROJECT / name).is_dir():
            generated = shutil.ignore_patterns("__pycache__", "*.egg-info")
            shutil.copytree(_PROJECT / name, target / name, symlinks=True, ignore=generated)
        else:
            shutil.copy(_PROJECT / name, target)
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, target.rglob("*"))):
        digest.update(bytes(path.relative_to(target)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def _install_wheel(sources: Path) -> None:
    _pip("wheel", "--no-deps", "--wheel-dir", sources / "dist", sources)
    _pip("install", "--no-deps", "--force-reinstall", *sources.glob("dist/*.whl"))


def _pip(*arguments: str | Path) -> None:
    _run(BIN / "python", "-m", "pip", "--quiet", *arguments)


def _run(*command: str | Path) -> str:
    """Run a command and return its standard output, or raise `ClusterError` if it fails."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ClusterError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout
