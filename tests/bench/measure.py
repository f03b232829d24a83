"""Timing shell commands in turn, and printing medians and ratios."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

ROUNDS = int(os.environ.get("ROUNDS", "3"))


def shell(command: str) -> str:
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"failed: {command}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


@dataclass(frozen=True)
class Figures:
    wall: float
    cpu: float
    """Of the whole machine, so that of the server and of MinIO too."""
    memory: float
    """The peak resident size, in MiB, of the command's largest process."""


@dataclass(frozen=True)
class Contender:
    name: str
    command: str
    check: Callable[[str], None] = lambda output: None
    """Judges the last round's result, given what the command printed."""
    clear: Callable[[str], object] = lambda output: None
    """Removes each round's result."""


def busy_seconds() -> float:
    with open("/proc/stat") as stat:
        user, nice, system, _idle, _waiting, interrupts, soft = map(int, stat.readline().split()[1:8])
    return (user + nice + system + interrupts + soft) / os.sysconf("SC_CLK_TCK")


def once(command: str) -> tuple[Figures, str]:
    os.sync()
    with tempfile.NamedTemporaryFile("r") as peak:
        os.environ["MEASURED"] = command
        start, busy = time.monotonic(), busy_seconds()
        output = shell(f'/usr/bin/time -f %M -o {peak.name} bash -eo pipefail -c "$MEASURED"')
        return Figures(time.monotonic() - start, busy_seconds() - busy, int(peak.read()) / 1024), output


def race(title: str, contenders: Sequence[Contender], rounds: int = ROUNDS) -> list[Figures]:
    """Runs the contenders in turn, round after round. Ratios are the first one's figure over the row's."""
    runs: list[list[Figures]] = [[] for _ in contenders]
    for number in range(rounds):
        for contender, figures in zip(contenders, runs, strict=True):
            measured, output = once(contender.command)
            figures.append(measured)
            if number == rounds - 1:
                contender.check(output)
            contender.clear(output)
    median = statistics.median
    medians = [Figures(median(f.wall for f in r), median(f.cpu for f in r), median(f.memory for f in r)) for r in runs]
    print(f"\n### {title}\n\n| | Wall s | Range | CPU s | Peak MiB | Wall ratio | CPU ratio | Memory ratio |\n|{'---|' * 8}")
    ours = medians[0]
    for contender, row, figures in zip(contenders, medians, runs, strict=True):
        walls = [f.wall for f in figures]
        print(
            f"| {contender.name} | {row.wall:.2f} | {min(walls):.2f}-{max(walls):.2f} | {row.cpu:.1f} | {row.memory:.0f} "
            f"| {ours.wall / row.wall:.2f} | {ours.cpu / row.cpu:.2f} | {ours.memory / row.memory:.2f} |",
            flush=True,
        )
    return medians


def target(what: str, figure: float, limit: float) -> None:
    print(f"\n{what}: {figure:.2f}, target at most {limit:g}: {'met' if figure <= limit else 'MISSED'}", flush=True)
