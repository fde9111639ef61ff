"""What must be on the machine already."""

import re
import shutil
import subprocess

from failure import ClusterError

_JAVA = 17


def check() -> None:
    """Raise one `ClusterError` that names everything missing of the JDK and Maven."""
    problems = []
    if not shutil.which("java"):
        problems.append(f"Java {_JAVA} is missing: install it and put `java` on PATH.")
    elif (version := _java_version()) != str(_JAVA):
        problems.append(f"Java {_JAVA} is missing: the `java` on PATH is version {version}.")
    elif (
        "jdk.compiler"
        not in subprocess.run(["java", "--list-modules"], capture_output=True, text=True).stdout
    ):
        problems.append(f"Java {_JAVA} is missing its compiler: install the JDK, not only the runtime.")
    if not shutil.which("mvn"):
        problems.append("Maven is missing: install it and put `mvn` on PATH.")
    if problems:
        raise ClusterError(" ".join(problems))


def _java_version() -> str:
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    match = re.search(r'version "(?:1\.)?(\d+)', banner)  # Java 8 calls itself 1.8
    return match[1] if match else "unknown"
