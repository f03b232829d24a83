"""Our commands and those of the peers. Each result is restored and compared with its source."""

import json
from pathlib import Path

from measure import Contender, shell
from server import drop, require_same, sql, url

BUCKET = "s3://backups/bench"
S5CMD = 's5cmd --log error --endpoint-url "$AWS_ENDPOINT_URL"'


def folder_of(output: str) -> str:
    return str(json.loads(output)["url"])


def remove(prefix: str) -> None:
    shell(f"{S5CMD} rm '{prefix}/*'")


def size(prefix: str) -> int:
    listing = shell(f"{S5CMD.replace('error', 'info')} --json ls '{prefix}/*'")
    return sum(int(json.loads(line)["size"]) for line in listing.splitlines())


def compare(database: str, restore: str = "true") -> None:
    shell(restore)
    require_same(database, "copy")
    drop("copy")


class Contenders:
    def __init__(self, database: str, scratch: Path) -> None:
        self.database = database
        self.dump = scratch / "dump"
        self.sizes: dict[str, int] = {}

    def backup_command(self, flags: str = "") -> str:
        return f"pg-executor backup --jobs 2 --from {url(self.database)} --to {BUCKET}/{self.database} {flags}"

    def restore_command(self, backup: str) -> str:
        return f"pg-executor restore --jobs 2 --from {backup} --to {url('copy')}"

    def our_backup(self, name: str, flags: str = "", endpoint: str = "$AWS_ENDPOINT_URL") -> Contender:
        def check(output: str) -> None:
            self.sizes[name] = size(folder_of(output))
            if reuse := json.loads(output).get("reuse"):
                print(f"\n{name}: {reuse}")
            compare(self.database, self.restore_command(folder_of(output)))

        command = f"AWS_ENDPOINT_URL={endpoint} {self.backup_command(flags)}"
        return Contender(name, command, check, lambda output: remove(folder_of(output)))

    def directory_backup(self) -> Contender:
        name = "`pg_dump -Fd -j2 -Z zstd:1`, upload"

        def check(_: str) -> None:
            self.sizes[name] = size(f"{BUCKET}/peer")
            compare(self.database, f"rm -r {self.dump}; {self.directory_restore().command}")

        dump = f"pg_dump -Fd -j2 -Z zstd:1 --no-sync -f {self.dump} {self.database}"
        return Contender(name, f"{dump}; {S5CMD} cp '{self.dump}/*' {BUCKET}/peer/", check, self.clear_peer)

    def clear_peer(self, _: str) -> None:
        shell(f"rm -rf {self.dump}")
        remove(f"{BUCKET}/peer")

    def pipe_backup(self) -> Contender:
        dump = f"{BUCKET}/peer/dump.gz"
        restore = f"createdb copy; {S5CMD} cat {dump} | pigz -d | psql -Xq -v ON_ERROR_STOP=1 copy"
        command = f"pg_dump {self.database} | pigz | {S5CMD} pipe {dump}"
        return Contender("`pg_dump \\| pigz \\| upload`", command, lambda _: compare(self.database, restore), self.clear_peer)

    def floor(self) -> Contender:
        """Each of two sessions formats one half of every table, inside the server."""
        tables = "SELECT oid::regclass, relpages / 2 FROM pg_class WHERE relkind = 'r' AND oid > 16383"
        middles = [line.split("|") for line in sql(self.database, tables).splitlines()]
        halves = [
            "".join(f"COPY (SELECT * FROM {table} WHERE ctid {side} '({page},0)') TO '/dev/null';" for table, page in middles)
            for side in ("<", ">=")
        ]
        first, second = (f'psql -Xq {self.database} -c "{half}"' for half in halves)
        return Contender("The floor: `COPY` to `/dev/null` on both cores", f"{first} & {second}; wait $!")

    def restoring(self, name: str, command: str) -> Contender:
        def clear(_: str) -> None:
            drop("copy")
            shell(f"rm -rf {self.dump}")

        return Contender(name, command, lambda _: require_same(self.database, "copy"), clear)

    def directory_restore(self) -> Contender:
        fetch = f"{S5CMD} cp '{BUCKET}/peer/*' {self.dump}/"
        command = f"{fetch}; createdb copy; pg_restore -e -j2 -d copy {self.dump}; vacuumdb -q -j2 --analyze-only copy"
        return self.restoring("Download, `pg_restore -j2`, ANALYZE", command)
