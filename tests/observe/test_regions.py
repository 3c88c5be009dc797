import textwrap

import pytest

from speedwell.observe.regions import Onlookers, blocks_of


def marked(source, importable=False):
    """The region of the statement whose line ends in `# here`."""
    text = textwrap.dedent(source)
    line = next(number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# here"))
    for block in blocks_of("program.py", text, importable):
        for index, node in enumerate(block.body):
            if node.lineno == line:
                return block.run(index, index + 1)
    return None


def function(before, after):
    body = f"{before}\nfor i in a:  # here\n    t = i * 2\n    s += t\n{after}"
    return "def f(a, s):\n" + textwrap.indent(body, "    ")


@pytest.mark.parametrize(
    ("before", "after", "outputs"),
    [
        ("", "return s", "s"),
        ("", "return i", "i"),
        ("", "t = 0\nreturn t", ""),
        ("", "if a:\n    t = 0\nreturn t", "t"),
        ("", "for t in a:\n    pass\nreturn t", "t"),
        ("", "return [t for t in a]", ""),
        ("", "return sum(t * x for x in a)", "t"),
        ("", "a and (t := 1)\nreturn t", "t"),
        ("", "del t", "t"),
        ("", "t += 1", "t"),
        ("", "try:\n    t = g()\nexcept E:\n    return t", "t"),
        ("", "try:\n    t = g()\nfinally:\n    g(t)", "t"),
        ("", "with suppress(E):\n    t = g()\nreturn t", "t"),
        ("", "match a:\n    case 1:\n        t = 0\nreturn t", "t"),
        ("h = lambda: t", "return h", "t"),
        ("h = (t for _ in a)", "return h", "t"),
        ("global t", "", "t"),
    ],
)
def test_outputs_are_what_later_code_may_read(before, after, outputs):
    assert marked(function(before, after)).outputs == tuple(outputs)


@pytest.mark.parametrize(
    ("top", "after", "outputs"),
    [
        ("", "df.query('x > @t')", "t"),
        ("", "df.eval(expr='x + @t')", "t"),
        ("", "df.query(f'x > @{a}')", "ist"),
        ("", "anything('x > @t')", "t"),
        ("import pandas as pd", "pd.eval('t + 1')", "t"),
        ("from numexpr import evaluate as run", "run('t * 2')", "t"),
        ("import statsmodels.formula.api as smf", "smf.ols(FORMULA, a)", "ist"),
        ("", "fit('y ~ x + I(x / t)')", "t"),
        ("import duckdb", "duckdb.sql('select * from t')", "t"),
        ("import sys\ndef peek(): return sys._getframe(1).f_locals", "peek()", "ist"),
        ("from inspect import stack as calls", "show(calls())", "ist"),
        ("def pick(df, text): return df.query(text, level=1)", "pick(a, Q)", "ist"),
        ("import builtins", "builtins.locals()", "ist"),
        ("run = eval", "run(a)", "ist"),
        ("", "breakpoint()", "ist"),
        ("", "model.eval(); print('t', vars(a), self.query(a), 'me@t.org')", ""),
    ],
)
def test_names_that_are_read_without_being_named(top, after, outputs):
    assert marked(f"{top}\n{function('', after)}").outputs == tuple(outputs)


@pytest.mark.parametrize(
    "reader",
    [
        "import __main__",
        "import sys; show(sys.modules[__name__])",
        "import timeit; timeit.timeit('t', 'from __main__ import t')",
        "import cProfile; cProfile.run('show(t)')",
        "import importlib; importlib.import_module(__name__)",
        "from builtins import globals as everything; everything()",
        "def show(df): return df.query('x > @t')",
    ],
)
def test_globals_that_are_read_without_being_named(reader):
    loop = "for i in a:  # here\n    t = i\nif __name__ == '__main__': pass\n"
    assert not marked(loop).outputs and "t" in marked(loop + reader).outputs


def test_another_file_may_read_a_callers_variables():
    onlookers = Onlookers.among(["import inspect\ndef peek(): return inspect.currentframe().f_back.f_locals"])
    block = blocks_of("p.py", function("", "peek()"), onlookers=onlookers)[1]
    assert block.run(0, 1).outputs == ("i", "s", "t")


def test_an_output_that_may_survive_is_an_input():
    assert marked(function("", "return s")).inputs == ("a", "s")
    assert marked(function("", "return t")).inputs == ("a", "s", "t")


def test_the_next_trip_of_an_outer_loop_reads():
    source = """
        def f(a):
            while g():
                if g():
                    print(t)
                    continue
                t = u = a * 2  # here
    """
    assert marked(source).outputs == ("t",)


def test_module_level_names_that_functions_or_importers_read():
    source = "def g(i):\n    return t + i\nfor i in a:  # here\n    t = u = i\n"
    assert (marked(source).inputs, marked(source).outputs) == ((), ("t",))
    assert marked(source, importable=True).outputs == marked(source + "globals()").outputs == ("i", "t", "u")


@pytest.mark.parametrize(
    "source",
    [
        function("", "return locals()"),
        function("", "return eval('t')"),
        "here = locals\n" + function("", "return here()"),
        "def f(a):\n    for i in a:  # here\n        yield i\n",
        "for a in b:\n    if a:  # here\n        break\n",
        "x = 1; y = 2  # here\n",
        "if a:\n    pass\nelif b:  # here\n    pass\n",
        "class C:\n    x = g()  # here\n",
        "def f(a):\n    for i in a:  # here\n        return i\n    return 0\n",
        "def f(a):\n    try:\n        return (t := g())  # here\n    finally:\n        g(t)\n",
    ],
)
def test_what_cannot_hold_a_guard(source):
    assert marked(source) is None
