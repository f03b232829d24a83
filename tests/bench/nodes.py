"""How long a cluster takes no writes when its primary's node is lost, and during a major upgrade."""

import asyncio
import statistics
from pathlib import Path

import server
from failover import (
    ROUNDS,
    THERE,
    create_cluster,
    gap,
    of_cluster,
    of_pod,
    wait_for_term,
)
from measure import shell, target

TESTBED = '"$CLUSTER_PROGRAM"'
SYSTEM = "-n kubectl-pg-system"


def node_of_leader() -> str:
    leader = shell(f"kubectl {SYSTEM} get lease pg-controller -o jsonpath='{{.spec.holderIdentity}}'")
    return shell(f"kubectl {SYSTEM} get pod {leader} -o jsonpath='{{.spec.nodeName}}'")


def place_the_primary(with_the_leader: bool) -> str:
    """Returns the primary's name."""
    shell(f"kubectl {SYSTEM} wait pods --all --for condition=Ready --timeout 5m")
    pods = [of_cluster(".status.primary"), "db-0", "db-1", "db-2"]
    chosen = next(pod for pod in pods if (of_pod(pod, ".spec.nodeName") == node_of_leader()) == with_the_leader)
    if chosen != pods[0]:
        shell(f"kubectl pg {THERE} cluster promote db {chosen}")
    return chosen


def powered_off(node: str) -> tuple[str, str]:
    number = node.removeprefix("node")
    return f"{TESTBED} worker power-off {number}", f"{TESTBED} worker power-on {number}"


def drained(node: str) -> tuple[str, str]:
    return f"kubectl drain {node} --delete-emptydir-data", f"kubectl uncordon {node}"


def nodes(_: Path) -> None:
    shell(f"""
        {TESTBED} workers 3
        kubectl {SYSTEM} delete pods --all
        kubectl {SYSTEM} rollout status deployment/pg-controller""")
    environment = create_cluster("--storage-size 1Gi")
    cases = [
        ("powered off", powered_off, 8, False, 10),
        ("powered off, with the shortest Lease", powered_off, 3, False, 5),
        ("powered off, with the controller's leader", powered_off, 8, True, 15),
        ("drained", drained, 8, False, 3),
    ]
    for title, fault, lease, with_the_leader, limit in cases:
        shell(f"kubectl pg {THERE} cluster set db --lease-seconds {lease}")
        shell(f"kubectl {THERE} wait lease/db-pg-primary --for 'jsonpath={{.spec.leaseDurationSeconds}}={lease}'")
        gaps = []
        for _round in range(ROUNDS):
            primary = place_the_primary(with_the_leader)
            term = int(of_cluster(".status.term"))
            begin, end = fault(of_pod(primary, ".spec.nodeName"))
            gaps.append(asyncio.run(gap(environment, begin)))
            shell(end)
            wait_for_term(term + 1)
        target(f"Seconds without writes, node {title} ({min(gaps):.1f}-{max(gaps):.1f})", statistics.median(gaps), limit)
    shell("kubectl delete namespace failover; kubectl uncordon node")
    shell(f"for number in 1 2 3; do {TESTBED} worker remove $number; done")
    shell(f"kubectl {SYSTEM} rollout status deployment/pg-controller")


def major_upgrade(_: Path) -> None:
    shell(f"{TESTBED} postgres 17")
    environment = create_cluster("--version 17 --storage-size 10Gi")
    shell(f"kubectl pg {THERE} cluster psql db -- -q -v scale=1 <{server.DATABASES}/shop.sql")
    upgrade = f"kubectl pg {THERE} cluster upgrade db --version 18 --no-backup --yes"
    seconds = asyncio.run(gap(environment, upgrade))
    print(f"\nSeconds without writes, major upgrade of the shop: {seconds:.1f}")
    shell("kubectl delete namespace failover")
