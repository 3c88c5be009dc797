import textwrap

import pytest

from speedwell.observe.regions import blocks_of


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
