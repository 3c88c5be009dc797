from types import SimpleNamespace

from speedwell.patch.heart import heart_of

CODE = """
def kernel(a):
    for i in range(len(a)):
        a[i] = 2 * a[i] + 1

def entry(a):
    threads = usable_threads()
    kernel(a)
"""


def test_the_idea_does_not_run_on_into_the_next_function():
    candidate = SimpleNamespace(rewrite=None, code=CODE, region=SimpleNamespace(body=()))
    assert heart_of(candidate) == "for i in range(len(a)):\n    a[i] = 2 * a[i] + 1"
