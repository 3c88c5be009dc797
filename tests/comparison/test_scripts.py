import subprocess
import sys

import pytest


@pytest.fixture
def compare(tmp_path):
    def run(old, new, *words, status):
        (tmp_path / "old.py").write_text(old)
        (tmp_path / "new.py").write_text(new)
        command = [sys.executable, "-m", "speedwell", "compare", "--runs", "2", "old.py", "new.py", *words]
        done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stdout
        return done.stdout + done.stderr

    return run


def test_arguments_are_passed_and_printed_timings_do_not_count(compare):
    ending = "import sys, time\nassert sys.argv[1:] == ['--runs', '7']\nprint('took', time.perf_counter())"
    said = compare(f"print(0.1 + 0.2)\n{ending}", f"print(0.3)\n{ending}", "--", "--runs", "7", status=0)
    assert "the same up to rounding" in said
    assert "differs from run to run" in said


def test_the_first_difference_is_shown(compare):
    said = compare("print('a'); print(1.5); print(2)", "print('a'); print(1.501); print(3)", status=1)
    assert "new.py differs from old.py: output line 2: '1.5' became '1.501'" in said


def test_a_wider_tolerance(compare):
    assert "up to rounding" in compare("print(1.5)", "print(1.501)", "--rtol", "0.01", status=0)


def test_written_files_count_and_those_of_the_first_are_left(compare, tmp_path):
    assert "out.txt" in compare("open('out.txt', 'w').write('1')", "open('out.txt', 'w').write('2')", status=1)
    assert (tmp_path / "out.txt").read_text() == "1"


def test_a_failure_is_a_difference_unless_it_is_the_first_scripts(compare):
    assert "exit status 0 became 1 KeyError: 3" in compare("pass", "{}[3]", status=1)
    assert "old.py failed" in compare("{}[3]", "pass", status=2)


def test_side_effects_need_consent(compare, tmp_path):
    assert "--yes" in compare("open('log', 'a').write('x')", "pass", status=2)
    assert (tmp_path / "log").read_text() == "x"
