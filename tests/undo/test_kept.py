"""The holding folder: all that undo removes or overwrites, and /kept."""

import ast
import os
import tempfile
import time
from pathlib import Path

import pytest
from support import ROOT, notices

from nanocode_ext.undo import holding
from scripts.endurance.undo_sequences import picture
from tests.undo.scenes import KEPT, LARGE, done_event, needs_ordinary_user, run, shell, texts

CHANGE_FILES = {
    *(
        "unlink",
        "rmdir",
        "rmtree",
        "rename",
        "renames",
        "move",
        "truncate",
        "chmod",
        "chown",
        "mkdir",
        "link",
    ),
    *("makedirs", "symlink", "symlink_to", "touch", "write_text", "write_bytes", "replace_file", "delete"),
    *("copy2", "copyfile", "copytree", "Popen"),
}


def test_only_the_keeper_changes_the_project():
    """The others in this list change only files of their own, in the state folder."""
    changers = set()
    for path in (ROOT / "nanocode_ext/undo").glob("*.py"):
        calls = [node.func for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)]
        if CHANGE_FILES & {getattr(call, "attr", getattr(call, "id", "")) for call in calls}:
            changers.add(path.stem)
    assert changers == {"keeper", "holding", "store", "journal", "format1"}


def undone(make_agent, project):
    shell(project, "printf old >a")
    agent = make_agent()
    run(agent, "printf new >a; mkdir d; printf b >d/b; printf c >d/c")
    agent.handle_input("/undo")
    return agent


def age(path, days):
    os.utime(path, (time.time() - days * holding.DAY,) * 2)


def test_what_undo_took_is_listed_and_brought_back_in_a_later_session(make_agent, project):
    assert "Nothing is kept" in make_agent().handle_input("/kept")
    undone(make_agent, project).close()
    agent = make_agent()
    run(agent, "printf later >a")
    overview = agent.handle_input("/kept")
    assert "for 30 days, up to 2 GB" in overview and "5 B  a, d/b, d/c\n" in overview
    assert agent.handle_input("/kept 1").endswith("3 B  a\n      1 B  d/b\n      1 B  d/c")
    assert agent.handle_input("/kept restore 1 d/") == "Brought back: d/b, d/c"
    assert (
        agent.handle_input("/kept restore 1")
        == "Brought back: a\nWhat stood in the way is now kept as lot 2."
    )
    assert (texts(project), texts(project / "d")) == ({"a": "new"}, {"b": "b", "c": "c"})
    agent.handle_input("/kept restore 2")
    assert texts(project) == {"a": "later"}


@pytest.mark.parametrize(
    ("argument", "problem"),
    [("x", "Name a lot"), ("restore", "Name a lot"), ("7", "as lot 7"), ("restore 1 ../a", "has no ../a")],
)
def test_a_wrong_argument_is_explained(make_agent, project, argument, problem):
    assert problem in undone(make_agent, project).handle_input(f"/kept {argument}")
    assert texts(project) == {"a": "old"}


def test_nothing_is_brought_back_through_a_link(make_agent, project, signals):
    agent = undone(make_agent, project)
    (project / "d").symlink_to(signals)
    assert "a folder above it is now a link" in agent.handle_input("/kept restore 1 d")
    assert picture(signals) == {}


def test_each_version_of_a_file_that_a_rewind_passes_is_kept(make_agent, project):
    agent = make_agent()
    for text in "123":
        run(agent, f"printf {text} >a")
    agent.handle_input("/rewind 0 files")
    for lot, text in zip("123", "321", strict=True):
        agent.handle_input(f"/kept restore {lot} a")
        assert texts(project) == {"a": text}


def test_a_kept_file_does_not_change_with_its_hard_link(make_agent, project):
    shell(project, "printf a >a")
    agent = make_agent()
    run(agent, "ln a b")
    agent.handle_input("/undo")
    shell(project, "printf overwritten >a")
    agent.handle_input("/kept restore 1")
    assert texts(project) == {"a": "overwritten", "b": "a"}


@pytest.fixture
def other_file_system(project, monkeypatch):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == project.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setenv("XDG_STATE_HOME", folder)
        yield Path(folder)


def test_the_holding_folder_may_be_on_another_file_system(other_file_system, make_agent, project):
    agent = make_agent()
    folder = (
        "mkdir -p node_modules/p; echo p >node_modules/p/i; ln -s p node_modules/l; chmod 555 node_modules/p"
    )
    run(agent, f"truncate -s {LARGE} big; ln -s big link; {folder}")
    after = picture(project)
    agent.handle_input("/undo")
    assert picture(project) == {} and list(other_file_system.rglob("*-big"))
    agent.handle_input("/redo")
    assert picture(project) == after
    agent.close()


def test_what_cannot_be_copied_there_stays(other_file_system, make_agent, project):
    agent = make_agent()
    run(agent, "mkdir .venv; echo a >.venv/a; mkfifo .venv/pipe")
    after = picture(project)
    assert "Kept (it cannot be copied to the holding folder): .venv" in agent.handle_input("/undo")
    assert picture(project) == after and "Nothing is kept" in agent.handle_input("/kept")
    agent.close()


def test_without_a_holding_folder_nothing_is_removed_or_overwritten(make_agent, project):
    shell(project, "printf old >a; printf gone >gone")
    agent = make_agent()
    run(agent, "printf new | tee a >b; rm gone")
    (agent.app.project_state_folder / "kept").touch()
    report = agent.handle_input("/undo")
    assert "Kept (File exists): b" in report and "Could not be restored (File exists): a" in report
    assert texts(project) == {"a": "new", "b": "new", "gone": "gone"}


@needs_ordinary_user
def test_a_file_that_was_made_unreadable_is_restored(make_agent, project):
    shell(project, "printf old >a")
    agent = make_agent()
    run(agent, "printf new >a; chmod 000 a")
    agent.handle_input("/undo")
    assert texts(project) == {"a": "old"}


@pytest.mark.parametrize("bound", ["age", "size"])
def test_expiry_is_announced_a_day_ahead(make_agent, project, monkeypatch, bound):
    agent = undone(make_agent, project)
    lot = agent.app.project_state_folder / "kept/1"
    age(lot / "list", 29)
    run(agent, "true")
    assert notices(agent) == ""
    if bound == "age":
        age(lot / "list", 31)
    else:
        monkeypatch.setattr(holding, "KEPT_LIMIT", 4)
    for _ in range(2):
        run(agent, "true")
    assert notices(agent).count("will be deleted in a day") == 1 and "d/b" in agent.handle_input("/kept")
    age(lot / "expiring", 2)
    run(agent, "true")
    assert "Deleted what an undo kept, as announced: a, d/b, d/c" in notices(agent) and not lot.exists()


def test_the_report_says_where_a_last_copy_went(make_agent, project):
    shell(project, "echo data/ >.gitignore; mkdir data; printf only >data/u")
    agent = make_agent()
    run(agent, "cp data/u copy")
    run(agent, "rm data/u")
    agent.handle_input("/undo")
    assert agent.handle_input("/undo").endswith(f"Removed: copy\n{KEPT}")
    agent.handle_input("/kept restore 1")
    assert (project / "copy").read_text() == "only"


@pytest.mark.parametrize("folder", ["out", "node_modules"])
def test_a_new_ignored_folder_is_named_once(make_agent, project, folder):
    shell(project, "echo out/ >.gitignore")
    agent = make_agent()
    run(agent, f"mkdir -p {folder}/d; touch {folder}/a {folder}/d/b")
    assert done_event(agent)["files"] == [folder]
    assert agent.handle_input("/undo") == f"Undid: Go on.\nRemoved: {folder}\n{KEPT}"
    assert agent.handle_input("/redo").endswith(f"\nRestored: {folder}")
    assert (project / folder / "d/b").exists()


def test_a_part_of_a_folder_that_was_kept_whole_comes_back(make_agent, project, signals):
    agent, folder = make_agent(), project / "node_modules"
    (signals / "s").touch()
    run(agent, f"mkdir node_modules; cd node_modules; printf x >x; printf y >y; ln -s {signals} link")
    agent.handle_input("/undo")
    for missing in ("node_modules/z", "node_modules/link/s"):
        assert f"has no {missing}" in agent.handle_input(f"/kept restore 1 {missing}")
    assert agent.handle_input("/kept restore 1 node_modules/x") == "Brought back: node_modules/x"
    assert texts(folder) == {"x": "x"}
    agent.handle_input("/kept restore 1")
    assert texts(folder) == {"x": "x", "y": "y"}


def test_a_file_that_took_a_folders_name_is_kept_in_turn(make_agent, project):
    agent = undone(make_agent, project)
    (project / "d").write_text("mine")
    report = agent.handle_input("/kept restore 1 d")
    assert report == "Brought back: d/b, d/c\nWhat stood in the way is now kept as lot 2."
    agent.handle_input("/kept restore 2")
    assert (project / "d").read_text() == "mine"
