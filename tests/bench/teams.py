"""One policy for many namespaces, and a second copy."""

import json
import statistics
import time
from pathlib import Path

import server
from contenders import BUCKET, S5CMD, Contenders, compare, folder_of, remove
from crowd import peak_mebibytes, writes
from measure import Contender, once, race, shell, target

NAMESPACES = 300


def second_copy(of: Contenders) -> None:
    original = folder_of(shell(of.backup_command()))

    def check(folder: str) -> None:
        compare(of.database, of.restore_command(folder))

    ours = Contender(
        "kubectl pg",
        f"pg-executor copy --from {original} --to {BUCKET}/second",
        lambda output: check(folder_of(output)),
        lambda output: remove(folder_of(output)),
    )
    download_and_upload = f"{S5CMD} cp '{original}/*' {of.dump}/; {S5CMD} cp '{of.dump}/*' {BUCKET}/peer/"
    peer = Contender("Download and upload with s5cmd", download_and_upload, lambda _: check(f"{BUCKET}/peer"), of.clear_peer)
    copied, by_peer = race("A second copy", [ours, peer], 7)
    target("Time, of the peer's", copied.wall / by_peer.wall, 1.25)
    target("Peak MiB", copied.memory, 128)
    remove(original)


def team(name: str) -> str:
    """A labelled namespace with its Secrets and a connection."""
    return f"""
---
{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}, labels: {{backup: nightly}}}}}}
---
apiVersion: v1
kind: Secret
metadata: {{name: keys, namespace: {name}}}
stringData: {{password: unused, AWS_ACCESS_KEY_ID: $AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY: $AWS_SECRET_ACCESS_KEY}}
---
apiVersion: kubectl-pg.dev/v1alpha1
kind: PostgresConnection
metadata: {{name: db, namespace: {name}, annotations: {{kubectl-pg.dev/skip-check: always}}}}
spec: {{host: {server.NODE}, port: 5432, database: tiny, username: postgres, secret: {{name: keys}}}}
"""


def wait_until_all_are_covered() -> None:
    while True:
        status = json.loads(shell("kubectl get pgpolicy/nightly -o json")).get("status", {})
        for member in status.get("connections", []):
            # The node has no room for all the pods that may run at once, so some wait for it.
            if member["state"] == "Failing" and member["reason"] != "Unschedulable":
                raise SystemExit(f"a connection is failing: {member}")
        if status.get("covered") == NAMESPACES:
            return
        time.sleep(5)


def policy(_: Path) -> None:
    """Each connection takes a real backup. Checks and verifications are off, to save 900 pods."""
    server.create("tiny", "CREATE TABLE t AS SELECT 1 AS n;")
    for number in range(0, NAMESPACES, 50):
        teams = "".join(team(f"team-{number + offset}") for offset in range(50))
        shell(f"kubectl create -f - <<END{teams}END")
    print(f"\n### {NAMESPACES} namespaces under one policy")
    start = time.monotonic()
    shell(f"""kubectl pg policy create nightly --namespace-selector backup=nightly --cron @yearly --spread 3h \\
        --url {BUCKET} --endpoint "$AWS_ENDPOINT_URL" --secret keys --no-check --no-verify""")
    wait_until_all_are_covered()
    print(f"\nSeconds until each has its first backup: {time.monotonic() - start:.0f}")
    time.sleep(30)  # For the last Jobs to end.
    count = writes()
    time.sleep(60)
    target("Writes in an idle minute", writes() - count, 0)
    # It exits with 3 if another benchmark has left a connection without a backup.
    status = [once("kubectl pg status -A || (($? == 3))")[0].wall for _ in range(5)]
    target("Seconds for `status -A`", statistics.median(status), 2)
    target("Peak MiB of the controller", peak_mebibytes(), 128)
    shell("kubectl pg policy delete nightly --yes; kubectl delete namespace -l backup=nightly")
