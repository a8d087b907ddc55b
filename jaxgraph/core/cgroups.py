"""The limits that Linux control groups set, as under Docker, Kubernetes, Slurm and systemd."""

from collections.abc import Iterator
from functools import cache
from math import inf
from pathlib import Path

_MEMBERSHIP_FILE, _MOUNT_POINT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def get_memory_limit() -> float:
    """Return the lowest memory limit in bytes, or inf if there is none."""
    directories = _list_directories("memory")
    limits = [_read_limit(x, "memory.max", "memory.limit_in_bytes") for x in directories]
    return min((int(tokens[0]) for tokens in limits if tokens), default=inf)


@cache
def get_cpu_limit() -> float:
    """Return the lowest CPU quota in cores, or inf if there is none."""
    directories = _list_directories("cpu")
    limits = [
        _read_limit(x, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for x in directories
    ]
    return min((int(tokens[0]) / int(tokens[1]) for tokens in limits if tokens), default=inf)


def _list_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's groups and their ancestors, in versions 1 and 2."""
    for line in _read_text(_MEMBERSHIP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_MOUNT_POINT / controllers / x for x in (group, *group.parents))


def _read_limit(directory: Path, *names: str) -> list[str]:
    """Return the tokens in the files `names` that exist, or [] if they state no limit."""
    tokens = " ".join(_read_text(directory / name) for name in names).split()
    return tokens if tokens and tokens[0].isdigit() else []


def _read_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
