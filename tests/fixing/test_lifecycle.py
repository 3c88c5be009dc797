"""From a slow program to a patch, and what becomes of that patch afterwards."""

import subprocess

import pytest


def test_fix_apply_edit_refresh_and_undo(project):
    project.script("import sys\nprint(work(), sys.argv[1:], __name__)")
    main = project / "main.py"
    original, expected = main.read_text(), project.python("main.py", "--apply", "-m").stdout

    report = project.fix("main.py", "--apply", "-m")
    (change,) = report["changes"]
    assert (change["function"], change["first_line"], change["grade"]) == ("energy", 6, "identical")
    assert change["captured_inputs"] >= 2 and change["perturbed_inputs"] >= 4 and report["format"] == 1
    assert "main.py:6-9 in energy" in project.screen.stdout and "Whole program" in project.screen.stdout
    assert "several times" in project.screen.stderr and "\x1b" not in project.screen.stdout + project.screen.stderr
    assert main.read_text() == original
    assert sorted(path.name for path in project.folder.iterdir()) == ["main.py", "speedwell.patch"]
    assert not list(project.temporary.iterdir())

    subprocess.run(["git", "apply", "speedwell.patch"], cwd=project.folder, check=True)
    assert project.python("main.py", "--apply", "-m").stdout == expected
    assert project.hits("main.py") == 40
    assert "1 found, none stale" in project.speedwell("check").stdout
    assert "up to date" in project.speedwell("fix", "--apply", "main.py").stdout

    def edited(text):
        return (
            text.replace("total = 0.0", "total = 0.0  # mine")
            .replace("value in", "v in")
            .replace("value * value", "v * v")
        )

    main.write_text(edited(main.read_text()))
    assert "energy_6 is stale" in project.speedwell("check", status=1).stdout
    assert project.python("main.py").stderr.count("was edited") == 1

    project.fix("--apply", "main.py")
    assert main.read_text().count("main_fast") == 2 and project.hits("main.py") == 40

    project.speedwell("undo")
    assert main.read_text() == edited(original) and not (project / "main_fast.py").exists()


@pytest.mark.parametrize(
    ("rewrite", "reason"), [("wrong", "differs on an input with other signs"), ("slow", "is no faster")]
)
def test_a_bad_rewrite_gives_no_patch_and_says_why(project, rewrite, reason):
    project.script("print(work(rounds=8))")
    report = project.fix("--apply", "main.py", REWRITES=rewrite)
    assert not report["changes"] and not (project / "speedwell.patch").exists()
    assert report["left_alone"][0]["line"] == 7 and reason in report["left_alone"][0]["reason"]
    assert "main.py:7" in project.screen.stdout


def test_a_crash_or_a_hang_drops_only_that_candidate(project):
    project.script()
    report = project.fix("main.py", REWRITES="crash hang right", PATIENCE="2")
    assert [change["grade"] for change in report["changes"]] == ["identical"]
    assert [line.split(": ")[1] for line in report["rejected"]] == [
        "the crash version crashed or hung",
        "the hang version crashed or hung",
    ]


def test_rounding_that_grows_visible_gives_way_to_the_identical_version(project):
    project.script("print(work(), [energy(np.linspace(0, k, 999)).hex() for k in range(1, 9)])")
    expected = project.python("main.py").stdout
    report = project.fix("--apply", "main.py", REWRITES="rounding right")
    assert [change["grade"] for change in report["changes"]] == ["identical"]
    assert project.python("main.py").stdout == expected


def test_exact_rules_out_rounding(project):
    project.script("print(work(rounds=8))")
    report = project.fix("--exact", "main.py", REWRITES="rounding")
    assert not report["changes"] and "--exact" in report["left_alone"][0]["reason"]


def test_ignore_startup_leaves_imports_out_of_the_timing(project):
    project.write("site-packages/heavy.py", "import time\ntime.sleep(1.5)\n")
    project.script("import sys\nsys.path.append('site-packages')\nimport heavy\nprint(work(rounds=12))")
    assert project.fix("--ignore-startup", "main.py")["timing"]["before"] < 1.5


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.py", None, "cannot read absent.py"),
        ("bad.py", "x = 1\ndef (:\n", "bad.py, line 2: syntax error"),
        ("fails.py", "raise KeyError('mine')\n", "KeyError: 'mine'"),
        ("study.ipynb", "{}", "jupyter nbconvert --to script study.ipynb"),
    ],
)
def test_bad_input_gets_a_message(project, name, text, message):
    if text:
        project.write(name, text)
    error = project.speedwell("fix", name, status=1).stderr
    assert message in error and "src/speedwell" not in error


def test_a_fast_path_that_turns_most_real_calls_away_gives_way_to_one_that_takes_them(project):
    project.script()
    report = project.fix("--apply", "main.py", REWRITES="picky")
    assert "turned many calls away" in project.screen.stderr
    assert [change["first_line"] for change in report["changes"]] == [7]
    assert project.hits("main.py") == 40 and not report["notes"]
