"""Whatever a program does to the disk, each run starts from the same files, and the first run's are what stays."""

import os
import sqlite3
import time

import pytest

from speedwell.observe.launch import Launcher
from speedwell.observe.limits import TimeUp, time_limit
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import Program
from speedwell.verify.session import Session


def run_thrice(folder, text, budget=None):
    (folder / "main.py").write_text(f"import os, shutil, sqlite3, time\n{text}\n")
    with Launcher() as launcher:
        session = Session(launcher, Program("main.py", (), str(folder)))
        runs = [session.run(Overlay(), budget=budget)[0] for _ in range(2 if budget else 3)]
        session.settle()
    assert [(run.status, run.stderr) for run in runs] == [(0, "")] * len(runs)
    return {run.stdout for run in runs}


def rows(path):
    connection = sqlite3.connect(path)
    try:
        return connection.execute("select count(*) from runs").fetchone()[0]
    finally:
        connection.close()


@pytest.fixture
def database(tmp_path):
    connection = sqlite3.connect(path := tmp_path / "my runs.db")
    connection.executescript("pragma journal_mode=wal; create table runs(n); insert into runs values (0)")
    connection.close()
    return path


INSERT = "\ndb.execute('insert into runs values (1)')\ndb.commit()\n"


def test_a_stopped_run_leaves_no_rows_in_the_write_ahead_log(database):
    run_thrice(database.parent, f"db = sqlite3.connect('my runs.db'){INSERT}time.sleep(100)", budget=0.7)
    assert rows(database) == 1


@pytest.mark.parametrize(
    "opening",
    [
        "db = sqlite3.connect('file:my%20runs.db?mode=rwc', uri=True)",
        "db = sqlite3.connect(':memory:')\ndb.execute(\"attach 'my runs.db' as other\")",
    ],
)
def test_a_database_is_seen_however_it_is_named(database, opening):
    run_thrice(database.parent, opening + INSERT)
    assert rows(database) == 2


def test_links_and_permissions_are_undone_and_redone(tmp_path):
    (tmp_path / "data").write_text("old")
    os.link(tmp_path / "data", tmp_path / "twin")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/inner").write_text("inner")
    (tmp_path / "tool").touch(0o600)
    (tmp_path / "latest").symlink_to("data")
    text = """
print(open("twin").read(), os.readlink("latest"), os.stat("tool").st_mode, os.path.islink("folder"))
open("data", "a").write("!")
os.chmod("tool", 0o700)
os.link("tool", "hard")
os.remove("latest")
os.symlink("twin", "latest")
os.rename("folder", "moved")
os.symlink("moved", "folder")
"""
    assert run_thrice(tmp_path, text) == {f"old data {0o100600} False\n"}
    assert (tmp_path / "twin").read_text() == "old!" and (tmp_path / "hard").samefile(tmp_path / "tool")
    assert [os.readlink(tmp_path / name) for name in ("latest", "folder")] == ["twin", "moved"]
    assert (tmp_path / "moved/inner").read_text() == "inner" and (tmp_path / "tool").stat().st_mode == 0o100700


def test_time_is_up_whatever_the_interrupted_code_makes_of_it():
    with pytest.raises(TimeUp), time_limit(0.01):
        try:
            time.sleep(10)
        except BaseException as error:
            raise SystemError("returned a result with an exception set") from error


def test_a_slow_save_after_time_is_up_is_not_cut_short():
    saved = []
    with pytest.raises(TimeUp), time_limit(0.01):
        try:
            time.sleep(10)
        finally:
            time.sleep(2.2)
            saved.append(True)
    assert saved
