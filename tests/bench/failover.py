"""How long a cluster of three takes no writes, as a client of NAME-rw sees it. These have no peer."""

import asyncio
import json
import os
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from measure import shell, target

ROUNDS = int(os.environ.get("ROUNDS", "7"))
THERE = "-n failover"
CTR = 'ctr --address "$CLUSTER_STATE/containerd.sock" --namespace k8s.io tasks'
# Each attempt is a login and a commit of its own, so that one which hangs holds up no other.
BETWEEN_ATTEMPTS = 0.2
PATIENCE = 2


def of_cluster(path: str) -> str:
    return shell(f"kubectl {THERE} get pgcluster db -o jsonpath='{{{path}}}'")


def of_pod(pod: str, path: str) -> str:
    return shell(f"kubectl {THERE} get pod {pod} -o jsonpath='{{{path}}}'")


# Each gives the command that begins the fault, and the one that ends it.
def switchover(_: str) -> tuple[str, str]:
    return f"kubectl pg {THERE} cluster promote db --no-wait", ":"


def deleted_pod(pod: str) -> tuple[str, str]:
    return f"kubectl {THERE} delete pod {pod} --wait=false", ":"


def frozen(pod: str) -> tuple[str, str]:
    container = of_pod(pod, ".status.containerStatuses[0].containerID").removeprefix("containerd://")
    return f"{CTR} pause {container}", f"{CTR} resume {container}"


def cut_off(pod: str) -> tuple[str, str]:
    address = of_pod(pod, ".status.podIP")
    rules = [f"INPUT -s {address}", f"FORWARD -s {address}", f"FORWARD -d {address}"]
    return ";".join(f"iptables -w -I {r} -j DROP" for r in rules), ";".join(f"iptables -w -D {r} -j DROP" for r in rules)


async def commit(environment: dict[str, str], commits: list[tuple[float, str]]) -> None:
    statement = "INSERT INTO t VALUES (1) RETURNING current_setting('cluster_name'), current_setting('server_version')"
    client = await asyncio.create_subprocess_exec(
        "psql", "-XAtqc", statement, env=environment, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.DEVNULL
    )
    try:
        server, _ = await asyncio.wait_for(client.communicate(), PATIENCE)
        if client.returncode == 0:
            commits.append((time.monotonic(), server.decode().strip()))
    except TimeoutError:
        if client.returncode is None:
            client.send_signal(signal.SIGKILL)
        await client.wait()


async def gap(environment: dict[str, str], fault: str) -> float:
    """From the last commit of the old primary to the first of the new."""
    commits: list[tuple[float, str]] = []
    async with asyncio.timeout(600), asyncio.TaskGroup() as tasks:
        while len({server for _, server in commits}) < 2:
            tasks.create_task(commit(environment, commits))
            if fault and len(commits) >= 10:
                tasks.create_task(asyncio.to_thread(shell, fault))
                fault = ""
            await asyncio.sleep(BETWEEN_ATTEMPTS)
    primary = commits[0][1]
    return min(at for at, server in commits if server != primary) - max(at for at, server in commits if server == primary)


def create_cluster(flags: str) -> dict[str, str]:
    """Returns the environment of a client."""
    shell(f"""
        kubectl create namespace failover
        kubectl pg {THERE} cluster create db {flags}
        kubectl pg {THERE} cluster psql db -- -c 'CREATE TABLE t (n int); GRANT ALL ON t TO app'""")
    password = shell(f"kubectl {THERE} get secret db-app -o jsonpath='{{.data.password}}' | base64 -d")
    address = json.loads(shell(f"kubectl {THERE} get service db-rw -o json"))["spec"]["clusterIP"]
    return os.environ | {"PGHOST": address, "PGPORT": "5432", "PGUSER": "app", "PGDATABASE": "app", "PGPASSWORD": password}

def wait_for_term(term: int) -> None:
    for goal in (f"jsonpath={{.status.term}}={term}", "condition=Ready"):
        shell(f"kubectl {THERE} wait pgcluster/db --timeout 5m --for '{goal}'")


def failover(_: Path) -> None:
    environment = create_cluster("--storage-size 1Gi")
    faults: list[tuple[Callable[[str], tuple[str, str]], int]] = [(switchover, 3), (deleted_pod, 3), (frozen, 15), (cut_off, 15)]
    for fault, limit in faults:
        gaps = []
        for _round in range(ROUNDS):
            primary, term = of_cluster(".status.primary"), int(of_cluster(".status.term"))
            begin, end = fault(primary)
            gaps.append(asyncio.run(gap(environment, begin)))
            shell(end)
            wait_for_term(term + 1)
        title = f"Seconds without writes, {fault.__name__.replace('_', ' ')} ({min(gaps):.1f}-{max(gaps):.1f})"
        target(title, statistics.median(gaps), limit)
    shell("kubectl delete namespace failover")
