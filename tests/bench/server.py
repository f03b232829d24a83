"""The PostgreSQL 18 that all contenders use, and the databases in it."""

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import shell

NODE = "10.244.0.1"
DATABASES = Path(__file__).parent.parent / "databases"
# Autovacuum is off so that it does not run into the next contender's turn.
SETTINGS = "-c shared_buffers=1GB -c max_wal_size=8GB -c autovacuum=off -c max_locks_per_transaction=256"
SETTINGS += " -c max_slot_wal_keep_size=8GB"
UNPRIVILEGED = "setpriv --reuid 65534 --regid 65534 --clear-groups"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))
    shutil.chown(folder, 65534)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def initialize(data: Path) -> None:
    shell(f"cd /; {UNPRIVILEGED} initdb --locale=C.UTF-8 -U postgres {data}")
    (data / "pg_hba.conf").write_text("host all all all trust\nhost replication all all trust\n")


def start_command(data: Path, port: int) -> str:
    """It ends when the server takes writes, which a recovered one does only after its replay."""
    options = f"-h {NODE} -p {port} -k {data.parent} {SETTINGS}"
    start = f"cd /; chown -R 65534 {data}; {UNPRIVILEGED} pg_ctl start -s -t 600 -D {data} -l {data}.log -o '{options}'"
    return f"{start}; timeout 600 sh -c 'until pg_isready -q -p {port}; do sleep 0.02; done'"


def stop(data: Path) -> None:
    shell(f"cd /; {UNPRIVILEGED} pg_ctl stop -m immediate -D {data}")


@contextlib.contextmanager
def running(port: int = 5432) -> Iterator[Path]:
    """Gives a scratch folder on the server's disk. Meanwhile, this is the server that `url` and `sql` mean."""
    outer_port = os.environ.get("PGPORT", "")
    os.environ.update(PGHOST=NODE, PGPORT=str(port), PGUSER="postgres")
    with scratch_folder() as folder:
        initialize(folder / "data")
        shell(start_command(folder / "data", port))
        try:
            yield folder
        finally:
            stop(folder / "data")
            os.environ.update(PGPORT=outer_port)


def url(database: str, port: int | None = None) -> str:
    return f"postgres://postgres@{NODE}:{port or os.environ['PGPORT']}/{database}"


def sql(database: str, script: str) -> str:
    return shell(f"psql -XAtq -v ON_ERROR_STOP=1 {database} <<<{shlex.quote(script)}")


def drop(database: str) -> None:
    sql("postgres", f"DROP DATABASE IF EXISTS {database}; CHECKPOINT")


def create(database: str, script: str) -> None:
    drop(database)
    sql("postgres", f"CREATE DATABASE {database}")
    sql(database, f"{script}\nCHECKPOINT")


def create_shop(database: str, scale: float) -> None:
    create(database, f"\\set scale {scale}\n\\i {DATABASES}/shop.sql")


def require_same(a: str, b: str) -> None:
    shell(f"python3 {DATABASES}/same {url(a)} {url(b)}")
