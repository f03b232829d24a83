"""The controller among many objects. These have no peer, so their figures stand alone."""

import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import server
from contenders import BUCKET, S5CMD
from measure import once, shell, target

SYSTEM = "kubectl -n kubectl-pg-system"


def set_up(namespace: str) -> str:
    """Makes a namespace with a connection to a tiny database and a store, and gives the flag that names it."""
    server.create("tiny", "CREATE TABLE t AS SELECT 1 AS n;")
    there = f"-n {namespace}"
    shell(f"""
        kubectl create namespace {namespace}
        kubectl {there} create secret generic db --from-literal=password=unused
        kubectl {there} create secret generic s3 --from-env-file=<(env | grep -E '^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY)=')
        kubectl pg {there} connection add db --secret db --host {server.NODE} --database tiny --username postgres
        kubectl pg {there} store add s3 --url {BUCKET} --endpoint "$AWS_ENDPOINT_URL" --secret s3""")
    return there


def plant(url: str, numbers: range, scratch: Path) -> None:
    """Copies of a real backup's folder, each under a name of its own."""
    original = scratch / "original"
    shell(f"{S5CMD} cp '{url}/*' {original}/")
    manifest = (original / "manifest.json").read_text()
    for number in numbers:
        folder = scratch / f"planted/20260101T000000Z-b{number}-00000000"
        shutil.copytree(original, folder)
        (folder / "manifest.json").write_text(manifest.replace('"name":"first"', f'"name":"b{number}"'))
    shell(f"{S5CMD} cp '{scratch}/planted/*' {BUCKET}/crowd/db/; rm -r {scratch}/planted {original}")


def versions(there: str) -> str:
    return shell(f"kubectl {there} get pgbackup -o jsonpath='{{.items[*].metadata.resourceVersion}}'")


def writes() -> int:
    """The API server's own count of writes to all that the controller may write, apart from its lease."""
    kinds = ('group="kubectl-pg.dev"', 'group="batch"', 'group="rbac', 'resource="events"', 'resource="serviceaccounts"')
    counts = [line for line in shell("kubectl get --raw /metrics").splitlines() if line.startswith("apiserver_request_total")]
    ours = [line for line in counts if any(kind in line for kind in kinds) and 'subresource="token"' not in line]
    return sum(int(float(line.split()[-1])) for line in ours if not any(f'verb="{verb}"' in line for verb in ("GET", "LIST", "WATCH")))


def peak_mebibytes() -> float:
    peaks = shell("for pid in $(pgrep -x pg-controller); do awk '/VmHWM/ {print $2}' /proc/$pid/status; done")
    return max(map(int, peaks.split())) / 1024


def seconds_to_a_job(there: str, name: str) -> float:
    command = f"kubectl {there} get jobs --watch-only -o name -l kubectl-pg.dev/run-kind=backup"
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE, text=True) as watch:
        time.sleep(1)  # For the watch to open.
        start = time.monotonic()
        shell(f"kubectl pg {there} backup create {name} --no-wait")
        next(line for line in watch.stdout or [] if name in line)
        seconds = time.monotonic() - start
        watch.kill()
    shell(f"kubectl pg {there} backup follow {name}")
    return seconds


def crowd(scratch: Path) -> None:
    there = set_up("crowd")
    url = json.loads(shell(f"kubectl pg {there} backup create first -o json"))["status"]["url"]
    sync = f"kubectl pg {there} store sync"
    print("\n### Many objects")
    plant(url, range(2000), scratch)
    first, said = once(sync)
    target(f"Seconds to sync ({said})", first.wall, 60)
    before = versions(there)
    second, _ = once(sync)
    changed = sum(a != b for a, b in zip(before.split(), versions(there).split(), strict=True))
    target(f"Objects that a second sync changed, in {second.wall:.0f} s", changed, 0)

    plant(url, range(2000, 10_000), scratch)
    shell(sync)
    running = peak_mebibytes()
    shell(f"{SYSTEM} rollout restart deployment/pg-controller; {SYSTEM} rollout status deployment/pg-controller")
    shell(f"kubectl pg {there} backup create warm; kubectl {there} delete jobs --all --cascade=foreground")
    time.sleep(10)  # For the last of that to settle.
    count = writes()
    time.sleep(60)
    target(f"Writes in an idle minute, with {len(versions(there).split())} Backups", writes() - count, 0)
    target("Seconds from the prompt to a new run's Job", statistics.median(seconds_to_a_job(there, f"new{n}") for n in range(5)), 1)
    target("Peak MiB of the controller, through the syncs and a restart", max(running, peak_mebibytes()), 128)

    many = set_up("thirty")
    shell(f"for n in $(seq 14); do kubectl pg {many} connection add db$n --secret db --host {server.NODE} --database tiny --username postgres --no-check; done")
    each = f"kubectl pg {many} backup create --connection"
    at_once, said = once(f"for c in db db{{1..14}}; do for n in 1 2; do {each} $c & done; done; wait")
    target(f"Failures among 30 backups made at once on 15 connections, in {at_once.wall:.0f} s", 30 - said.count("succeeded"), 0)
