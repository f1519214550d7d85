"""Repositories: tracked files, damage, branch switches and commits."""

import pytest
from support import notices

from scripts.endurance.undo_sequences import picture, work_tree
from tests.undo.scenes import (
    COMMIT,
    KEPT,
    answering,
    bash,
    done_event,
    git,
    meanwhile,
    needs_git,
    repository,
    run,
    shell,
    texts,
)

pytestmark = needs_git


def branch(folder):
    return git(folder, "branch", "--show-current")


# ---- Tracked files ----


@pytest.mark.parametrize("folder", ["build", "node_modules/p", "build/deep/er"])
def test_a_tracked_file_is_covered_under_an_ignore_rule(make_agent, project, folder):
    repository(
        project, f"mkdir -p {folder}; printf old >{folder}/a; echo build/ >.gitignore; git add -f {folder}"
    )
    agent = make_agent()
    run(agent, f"printf new >{folder}/a")
    assert done_event(agent)["files"] == [f"{folder}/a"]
    agent.handle_input("/undo")
    assert texts(project / folder) == {"a": "old"}


def test_a_project_is_covered_inside_a_repository_that_ignores_everything(make_agent, project):
    shell(project.parent, "git init -q; echo '*' >.gitignore; mkdir project/src; printf old >project/src/a")
    agent = make_agent()
    run(agent, "printf new >src/a")
    assert agent.handle_input("/undo") == f"Undid: Go on.\nRestored: src/a\n{KEPT}"


def test_nothing_that_a_repository_configures_is_run(make_agent, project, signals):
    repository(project, "echo '* filter=f' >.gitattributes; echo a >a")
    mark = f"touch {signals}/ran"
    for name in ("core.fsmonitor", "filter.f.clean", "filter.f.smudge", "core.pager", "diff.external"):
        git(project, "config", name, mark)
    agent = make_agent()
    run(agent, "echo new >a; echo 'ref: refs/heads/gone' >.git/HEAD")
    for command in ("/diff", "/undo", "/redo"):
        assert "a" in agent.handle_input(command)
    assert picture(signals) == {}


# ---- Damage ----

DAMAGE = {
    "sed over everything": "grep -rl main . | xargs sed -i s/main/start/g",
    "an object written in place": "for f in .git/objects/??/*; do chmod u+w $f; echo junk >>$f; done",
    "a pack cut short": "chmod u+w .git/objects/pack/*; truncate -s 9 .git/objects/pack/*.pack",
    "objects removed": "rm -rf .git/objects/??",
    "refs removed": "rm -r .git/refs .git/packed-refs",
    "the index": "echo junk >.git/index",
    "the config": "echo '[' >>.git/config",
    "a branch": "echo junk >.git/refs/heads/main",
    "every file with a name": "find . -name '*e*' -type f -delete",
    "all of it": "rm -rf .git",
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_said_and_repaired(make_agent, project, kind):
    repository(project, "echo 'def main(): pass' >main.py")
    shell(project, f"git gc -q; echo b >b; git add b; {COMMIT}")
    before, agent = picture(project), make_agent()
    run(agent, DAMAGE[kind])
    assert "This turn damaged .git: " in notices(agent) and "/undo repairs it" in notices(agent)
    assert "Repaired: .git" in agent.handle_input("/undo")
    assert picture(project) == before
    agent.handle_input("/redo")
    git(project, "fsck")


def test_bringing_a_lot_back_does_not_bring_the_damage_back(make_agent, project):
    repository(project, "printf main >a")
    agent = make_agent()
    run(agent, DAMAGE["sed over everything"])
    agent.handle_input("/undo")
    assert agent.handle_input("/kept restore 1").startswith("Brought back: a\n")
    assert (branch(project), texts(project)) == ("main", {"a": "start"})
    assert "only git's own files" in agent.handle_input("/kept restore 1")
    assert "Brought back: .git/HEAD" in agent.handle_input("/kept restore 1 .git/HEAD")


def test_a_removed_nested_repository_comes_back_with_its_commits(make_agent, project):
    repository(project / "lib")
    before, agent = picture(project), make_agent()
    run(agent, "rm -rf lib")
    agent.handle_input("/undo")
    assert picture(project) == before


@pytest.mark.parametrize(
    "damage", ["echo junk >.git/index", "rm -rf .git; git init -qb main; git add .; COMMIT"]
)
def test_a_repair_keeps_the_turns_commit_and_says_which_refs_it_moved(make_agent, project, damage):
    repository(project)
    first, agent = git(project, "rev-parse", "HEAD"), make_agent()
    run(agent, f"echo b >b; git add b; {COMMIT}; {damage.replace('COMMIT', COMMIT)}")
    second = git(project, "rev-parse", "HEAD")
    report = agent.handle_input("/undo")
    assert f"Set main back to {first[:7]}." in report and f"refs/nanocode/{second[:12]} was made" in report
    assert git(project, "rev-parse", "HEAD") == first and second in git(project, "rev-list", "--all")
    assert git(project, "status", "--short") == ""


@pytest.mark.parametrize(
    "command",
    [
        "git status; git log",
        "git gc -q --prune=now; git gc -q --prune=now",
        "git branch -m trunk",
        "git branch other; git tag v1; git pack-refs --all; git branch -D other",
        "git config user.name 'A # B'; git remote add origin ../x; git stash -u; git stash pop",
        f"git add b; {COMMIT} --amend",
        "git update-index --index-version 4; git add -N b",
        "git worktree add -q tree",
    ],
)
def test_gits_own_work_is_no_damage(make_agent, project, command):
    repository(project)
    shell(project, "echo b >b; git config user.name a; git config user.email a@example.com")
    agent = make_agent()
    run(agent, command)
    assert "damaged" not in notices(agent)
    agent.handle_input("/undo")
    git(project, "fsck")
    git(project, "status")


def test_a_repository_that_is_only_moved_out_of_sight_is_not_called_damaged(make_agent, project):
    repository(project / "lib")
    before, agent = picture(project), make_agent()
    run(agent, "mv lib node_modules")
    assert notices(agent) == ""
    agent.handle_input("/undo")
    assert picture(project) == before


# ---- Branches ----


@pytest.fixture
def branches(project):
    repository(project, "printf main >a; printf b >b")
    shell(
        project,
        f"git switch -qc topic; printf topic | tee a >t; rm b; git add .; {COMMIT}; git switch -q main",
    )


@pytest.mark.parametrize(
    "switch", ["git switch topic", "git switch --detach topic", "git switch -c new topic"]
)
def test_a_switch_is_undone_with_head_and_the_index(make_agent, project, branches, switch):
    before, agent = work_tree(project), make_agent()
    run(agent, switch)
    after, refs = work_tree(project), git(project, "for-each-ref")
    shell(project, "touch a; git status")
    assert "\nSwitched to main." in agent.handle_input("/undo")
    assert (work_tree(project), git(project, "status", "--short")) == (before, "")
    agent.handle_input("/redo")
    assert (work_tree(project), git(project, "status", "--short")) == (after, "")
    assert git(project, "for-each-ref") == refs


@pytest.mark.parametrize("start", ["git switch -c feature", "git switch --detach"])
def test_a_commit_on_the_branch_that_is_left_stays_reachable(make_agent, project, branches, start):
    agent = make_agent()
    run(agent, f"{start}; echo new >new; git add new; {COMMIT}")
    commit = git(project, "rev-parse", "HEAD")
    assert ("refs/nanocode/" in agent.handle_input("/undo")) == ("detach" in start)
    assert (branch(project), git(project, "status", "--short")) == ("main", "")
    assert commit in git(project, "rev-list", "--all")


def test_a_redo_that_leaves_a_detached_commit_gives_it_a_ref(make_agent, project, branches):
    shell(project, f"git switch -q --detach; echo new >new; git add new; {COMMIT}")
    commit, agent = git(project, "rev-parse", "HEAD"), make_agent()
    run(agent, "git switch topic")
    agent.handle_input("/undo")
    agent.handle_input("/redo")
    assert branch(project) == "topic" and commit in git(project, "rev-list", "--all")


def test_the_branch_that_the_turn_left_and_deleted_is_made_again(make_agent, project, branches):
    agent = make_agent()
    run(agent, "git switch topic; git branch -D main")
    assert "so the ref refs/heads/main was made" in agent.handle_input("/undo")
    assert (branch(project), git(project, "status", "--short")) == ("main", "")


def test_a_branch_that_moved_stays_and_the_report_says_where_it_was(make_agent, project, branches):
    old, agent = git(project, "rev-parse", "--short", "main"), make_agent()
    run(agent, "git merge topic")
    new = git(project, "rev-parse", "--short", "main")
    assert f"main stays at {new}. Before the turn it was at {old}." in agent.handle_input("/undo")
    assert texts(project) == {"a": "main", "b": "b"}


@pytest.mark.parametrize(
    ("since", "why"),
    [
        (f"echo c >c; git add c; {COMMIT}", "topic has moved since"),
        ("git switch -qc third", "third is checked out now"),
        ("echo c >c; git add c", "something else is staged now"),
        ("echo mine >>t", "t would stay as on the other branch"),
    ],
)
def test_undo_stops_rather_than_mix_two_branches(make_agent, project, branches, since, why):
    agent = make_agent()
    run(agent, "git switch topic")
    run(agent, "echo later >later")
    shell(project, since)
    files, messages = picture(project), list(agent.messages)
    assert f"from main to topic, and {why}. Check out main" in agent.handle_input("/rewind 0 files")
    assert (picture(project), agent.messages) == (files, messages)
    shell(project, "git switch -qf main")
    assert "Removed: later" in agent.handle_input("/rewind 0 files")
    assert texts(project) == {"a": "main", "b": "b"}


def test_declining_the_files_of_a_switch_stops_the_undo(make_agent, project, branches):
    agent = make_agent()
    run(agent, "git switch topic; sleep 0")
    answering(agent, False, False)
    assert "Nothing was moved" in agent.handle_input("/undo")
    assert (branch(project), git(project, "status", "--short")) == ("topic", "")


def test_a_switch_by_the_user_in_mid_turn_stays(make_agent, project, branches):
    agent = make_agent(bash("echo x >x"), meanwhile(project, "git switch -qc mine", "Done."))
    agent.handle_input("Go.")
    assert "Removed: x" in agent.handle_input("/undo")
    assert (branch(project), git(project, "status", "--short")) == ("mine", "")


def test_a_repository_outside_the_project_is_never_written_to(make_agent, project, signals):
    repository(signals)
    shell(
        signals, f"git worktree add -qb mine {project}; echo topic >a; git add a; {COMMIT}; git branch topic"
    )
    agent = make_agent(flags=["--allow-write", str(signals)])
    run(agent, "git switch topic")
    outside = picture(signals)
    assert "own folder is outside the project" in agent.handle_input("/undo")
    assert picture(signals) == outside and git(project, "status", "--short") == ""


def test_a_new_repository_stays_unless_its_folder_is_new_too(make_agent, project):
    shell(project, "echo a >a")
    agent = make_agent()
    run(agent, f"git init -q; git add a; {COMMIT}; git clone -q . clone")
    assert "/kept restore 1" in agent.handle_input("/undo")
    assert git(project, "log", "--format=%s") == "work" and not (project / "clone").exists()
    agent.handle_input("/redo")
    assert git(project / "clone", "status", "--short") == ""


def test_a_commit_or_a_new_branch_is_reported_as_what_it_is(make_agent, project):
    repository(project)
    old, agent = git(project, "rev-parse", "main")[:7], make_agent()
    run(agent, f"echo new >a; {COMMIT} a; git branch topic")
    new = git(project, "rev-parse", "main")[:7]
    assert agent.handle_input("/undo").splitlines()[1:-1] == [
        "Restored: a",
        f"main stays at {new}. Before the turn it was at {old}.",
        f"topic stays at {new}. The turn made it.",
    ]


def test_the_files_of_a_moved_repository_are_not_listed(make_agent, project):
    repository(project)
    agent = make_agent()
    run(agent, "mv .git old.git; git init -q")
    assert done_event(agent)["files"] == ["old.git"]
