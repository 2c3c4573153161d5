"""The CPU time of one dashboard refresh, on a run of ten seconds and on that run repeated for a week."""

import sqlite3
import time
import timeit
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack

from adaptive_nv.daemon.reader import StoreReader
from adaptive_nv.dashboard.feed import SPANS_S, Feed
from adaptive_nv.studies.demo import run_graybox

WEEK_S = 7 * 86400


def report(store: Path) -> None:
    feed = Feed(store)
    with StoreReader(store) as reader:
        print(f"{reader.batch_count} batches, {store.stat().st_size / 1e9:.2f} GB")
    for span in SPANS_S:
        cpu_s = timeit.timeit(partial(feed.history, span), timer=time.process_time, number=10) / 10
        print(f"  {span}: {1e3 * cpu_s:.1f} ms")


def stretch_to_a_week(store: Path) -> None:
    with StoreReader(store) as reader:
        totals = reader.totals
    copies = round(WEEK_S / totals.sensing_time_s)
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("CREATE TEMP TABLE first AS SELECT * FROM batches")
        rest = ", ".join(
            column[1] for column in database.execute("PRAGMA table_info(batches)").fetchall()[3:]
        )
        database.executemany(
            f"INSERT INTO batches SELECT id + ?1, utc + ?2, time_s + ?2, {rest} FROM first",
            ((copy * totals.last_id, copy * totals.sensing_time_s) for copy in range(1, copies)),
        )
        week = totals._replace(batches=copies * totals.batches, last_id=copies * totals.last_id)
        database.execute("UPDATE state SET value = ? WHERE key = 'totals'", [msgpack.packb(week)])


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        path = Path(folder, "week.db")
        run_graybox(path, 0, False, sensing_time_s=10.0)
        report(path)
        stretch_to_a_week(path)
        report(path)
