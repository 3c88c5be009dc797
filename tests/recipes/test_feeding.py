import copy
import multiprocessing
import pickle
import random

import numpy as np
import pytest

from speedwell.candidate import Refusal
from speedwell.verify.facts import difference, facts_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HEAD = """\
import functools, random
import numpy as np, pandas as pd, torch
from torch.utils.data import *
from torch.nn.utils.rnn import pad_sequence
NAMES = {"a": 0, "b": 1}
COUNT = [0]

class Chain:
    def __init__(self, *steps):
        self.steps = list(steps)
    def __call__(self, x):
        for step in self.steps:
            x = step(x)
        return x

def scaled(x, by=2.0):
    return x * by

def jittered(x):
    return x + torch.rand(x.shape)

def padded(batch):
    batch.sort(key=lambda item: -len(item[0]))
    rows, labels = zip(*batch)
    return pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows]), torch.stack(labels)

def seed_worker(number):
    np.random.seed(torch.initial_seed() % 2**32)

class Rows(Dataset):
    def __init__(self, n=23):
        rng = np.random.default_rng(0)
        self.a, self.b = rng.normal(size=(n, 3)), rng.integers(0, 5, n)
        self.x, self.y = torch.tensor(self.a).float(), torch.tensor(self.b)
        self.images = torch.tensor(rng.normal(size=(n, 4, 4, 3)))
        self.words = [f"w {i}" for i in range(n)]
        self.mixed = pd.DataFrame(self.a, columns=["p", "q", "r"], index=rng.permutation(n))
        self.numbers = self.mixed.astype({"q": "float32"}).assign(k=self.b)
        self.mixed = self.numbers.assign(s=rng.choice(["a", "b"], n))
        self.inner = Subset(TensorDataset(self.x, self.y), list(range(n))[::-1])
        self.chain = Chain(scaled, functools.partial(scaled, by=3), torch.tanh)
        self.transform, self.noise, self.reads, self.mode = None, 0.0, 0, "test"
    def __len__(self):
        return len(self.a)
    def __getitem__(self, i):
"""


def program(item, dataset="Rows()", options=""):
    body = "".join(f"        {line}\n" for line in item.split("\n"))
    return f"{HEAD}{body}\ndef make(**options):\n    return DataLoader({dataset}, {options}**options)\n"


def passes(module, count=3, during=None, between=None, **options):
    """Everything that a training loop could see, with random draws and in-place edits of its own."""
    torch.manual_seed(1)
    random.seed(1)
    if options.pop("own_generator", False):
        options["generator"] = torch.Generator().manual_seed(5)
    loader, seen = module.make(**{"batch_size": 5, **options}), []
    for number in range(count):
        batches = iter(loader)
        seen.append(torch.rand(1))
        for step, batch in enumerate(batches):
            seen += [copy.deepcopy(batch), torch.rand(1, generator=loader.generator)]
            for part in batch.values() if isinstance(batch, dict) else batch:
                if torch.is_tensor(part):
                    part.zero_()
            if during and step == 1:
                during(loader.dataset)
            if (number, step) == (1, 2):
                break
        if between:
            between(loader.dataset)
    return facts_of([seen, len(loader), loader.batch_size, torch.rand(1), random.random()]), type(batches).__name__


def assert_same(plain, fast, quick=True, **options):
    assert not isinstance(fast, Refusal), fast
    (expected, _), (actual, kind) = passes(plain, **options), passes(fast, **options)
    assert difference(expected, actual) is None
    assert (kind == "QuickPass") == quick


ITEMS = {
    "return self.x[i], self.y[i]": "indexed",
    "row = self.a[i]\nreturn {'row': row, 'more': (self.b[i], i)}": "indexed",
    "if self.transform is not None:\n    return self.transform(self.x[i])\nreturn self.x[i]": "indexed",
    "if torch.is_tensor(i):\n    i = i.tolist()\nreturn self.x[int(i)]": "indexed",
    "assert self.b[i] >= 0\nreturn self.x[i]": "stored",
    "return self.images[i].permute(2, 0, 1), self.words[i]": "stored",
    "return torch.from_numpy(self.a[i]).float(), int(self.b[i]), {'word': self.words[i].upper()}": "stored",
    "return self.chain(self.x[i]), float(self.y[i])": "stored",
    "x = self.x[i].clone()\nx -= x.mean()\nx[0] = 1\nreturn x": "stored",
    "return self.x[i : i + 1], self.x[(i + 1) % len(self)]": "stored",
    "x, y = self.inner[i]\nreturn scaled(x), y": "stored",
    "return self.x[i], 1 if self.b[i] > 2 else 0.5": "stored",
    "row = self.mixed.iloc[i]\nreturn row[['p', 'q']].values.astype('f'), NAMES[row.s], row['q'], row['k']": "stored",
    "return self.numbers.iloc[i, :-1].to_numpy(), self.numbers.iloc[i, -1], self.numbers.iloc[i]['k']": "stored",
    "return self.mixed.loc[i, 'q'], self.mixed['s'].iloc[i], self.numbers.loc[i].drop('k').values": "stored",
    "return (self.numbers.iloc[i] * 2).values": "stored",
}


@pytest.mark.parametrize("item", ITEMS)
def test_pure_items_come_out_the_same(programs, item):
    plain, fast = programs.feeding(program(item))
    assert_same(plain, fast, shuffle=True)
    assert fast.candidate.label == ITEMS[item]


@pytest.mark.parametrize("item", ITEMS)
def test_the_dataset_is_not_asked_again(programs, item):
    _, fast = programs.feeding(program(item))
    batches = iter(fast.make(batch_size=5))
    batches._dataset = None
    assert len(list(batches)) == 5


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("TensorDataset(Rows().x, Rows().y)", {"shuffle": True, "drop_last": True}),
        ("TensorDataset(Rows().x, Rows().y)", {"batch_size": 50, "drop_last": True}),
        ("random_split(random_split(Rows(), [20, 3])[0], [0.8, 0.2])[0]", {"shuffle": True, "own_generator": True}),
        ("Subset(Rows(), torch.arange(3, 20))", {"pin_memory": True}),
        ("ConcatDataset([Rows(), Rows(4)])", {"shuffle": True}),
        ("list(zip(Rows().x, Rows().b))", {"shuffle": True}),
        ("Rows()", {"sampler": torch.utils.data.WeightedRandomSampler(range(1, 24), 30)}),
        ("Rows()", {"sampler": torch.utils.data.SubsetRandomSampler(np.arange(2, 21))}),
        ("Rows()", {"batch_size": 1, "batch_sampler": [[0, 1], [-1, 3, 3], [7]]}),
    ],
)
def test_datasets_and_samplers(programs, dataset, options):
    assert_same(*programs.feeding(program("return self.x[i], self.y[i]", dataset)), **options)


def test_a_collate_function(programs):
    text = program("return self.x[i, : 1 + i % 3], self.y[i]", options="collate_fn=padded, ")
    assert_same(*programs.feeding(text), shuffle=True)


def negate(dataset):
    dataset.x.numpy()[:] *= -1.5  # leaves no trace in the tensor's version
    dataset.mixed.iloc[:, 0] += 1.0
    dataset.words[-1] += "!"


@pytest.mark.parametrize("when", ["during", "between"])
@pytest.mark.parametrize(
    "item", ["return self.x[i]", "return self.x[i] * 2", "return self.mixed.iloc[i]['p']", "return self.words[i]"]
)
def test_data_that_changes(programs, item, when):
    assert_same(*programs.feeding(program(item)), **{when: negate})


def test_a_transform_that_is_swapped(programs):
    plain, fast = programs.feeding(program("return self.chain(self.x[i])"))
    assert_same(plain, fast, quick=False, during=lambda dataset: dataset.chain.steps.append(plain.jittered))


@pytest.mark.parametrize(
    ("branch", "setting"),
    [
        ("if self.noise > 0:\n    x = x + torch.randn(3)", {"noise": 0.1}),
        ("if self.mode == 'train' and random.random() < 0.5:\n    x = -x", {"mode": "train"}),
        ("x = self.transform(x) if self.transform else x", {"transform": torch.rand_like}),
        ("if not self.noise:\n    return x\nself.reads += 1\nx = x * self.reads", {"noise": 1}),
    ],
)
def test_a_flag_that_turns_effects_on(programs, branch, setting):
    plain, fast = programs.feeding(program(f"x = self.x[i]\n{branch}\nreturn x"))
    assert_same(plain, fast)
    assert_same(plain, fast, quick=False, during=lambda dataset: vars(dataset).update(setting))


@pytest.mark.parametrize(
    ("item", "options", "reason"),
    [
        ("return jittered(self.x[i])", "", "`rand`"),
        ("return self.a[i] + np.random.normal()", "", "normal"),
        ("self.reads += 1\nreturn self.x[i]", "", "self.reads"),
        ("COUNT[0] += 1\nreturn self.x[i]", "", "COUNT[0]"),
        ("x = self.x[i]\nx -= 1\nreturn x", "", "did not make"),
        ("return torch.as_tensor(self.a[i]).view(-1).mul_(2)", "", "did not make"),
        ("parts = []\nparts.append(self.x[i])\nparts[0][0] = 1\nreturn parts", "", "did not make"),
        ("return np.exp(self.a[i], self.a[i])", "", "write to"),
        ("if self.b[i] == 9:\n    print(i)\nreturn i", "", "`print`"),
        ("return self.x[i]", "collate_fn=lambda batch: batch, ", "collate_fn"),
        ("return self.x[i]", "num_workers=1, worker_init_fn=print, ", "`print`"),
    ],
)
def test_refusals(programs, item, options, reason):
    assert reason in programs.feeding(program(item, options=options))[1].reason


def test_an_index_out_of_range_raises_as_before(programs):
    _, fast = programs.feeding(program("return self.x[i] * 2"))
    batches = iter(fast.make(batch_size=2, sampler=[0, 1, 23]))
    next(batches)
    with pytest.raises(IndexError):
        next(batches)


def test_it_stays_a_loader_and_pickles_as_a_plain_one(programs):
    _, fast = programs.feeding(program("return 0", "TensorDataset(torch.arange(7))"))
    loader = fast.make(batch_size=3)
    assert isinstance(loader, torch.utils.data.DataLoader)
    twin = pickle.loads(pickle.dumps(loader))
    assert type(twin) is torch.utils.data.DataLoader
    assert [batch.tolist() for (batch,) in twin] == [[0, 1, 2], [3, 4, 5], [6]]


@pytest.mark.parametrize(
    ("item", "options"),
    [
        ("return self.x[i], self.b[i]", {"num_workers": 2, "during": negate}),
        ("return self.x[i] * 2", {"num_workers": 1, "own_generator": True, "during": negate}),
        ("return self.x[i] * 2", {"num_workers": 1, "persistent_workers": True, "between": negate}),
    ],
)
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_workers(programs, item, options):
    text = program(item, options="worker_init_fn=seed_worker, ")
    plain, fast = programs.feeding(
        text.replace("def make(**options)", "def make(num_workers=1, **options)").replace(
            "seed_worker, **", "seed_worker, num_workers=num_workers, **"
        )
    )
    assert_same(plain, fast, shuffle=True, multiprocessing_context="fork", **options)


def test_spawned_workers(programs):
    """Spawning takes seconds, so there is one pass. With the flag on, the worker imports the patched module."""
    plain, fast = programs.feeding(program("return jittered(self.x[i]) if self.noise else self.x[i] * 2"))
    options = {"shuffle": True, "num_workers": 1, "multiprocessing_context": "spawn"}
    assert_same(plain, fast, count=1, **options)
    noisy = []
    for module in (plain, fast):
        torch.manual_seed(0)
        loader = module.make(batch_size=23, **options)
        loader.dataset.noise = 1
        noisy.append(next(iter(loader)))
    assert torch.equal(*noisy)


def test_persistent_workers_that_share_memory_are_kept(programs, monkeypatch):
    _, fast = programs.feeding(program("return self.x[i]"))
    monkeypatch.setattr(torch.utils.data.DataLoader, "_get_iterator", lambda _: iter(["from a worker"]))
    assert list(fast.make(num_workers=1, persistent_workers=True, multiprocessing_context="spawn")) == ["from a worker"]


@pytest.mark.parametrize(
    "private",
    ["torch.utils.data.dataloader._BaseDataLoaderIter", "torch.utils.data._utils.pin_memory.pin_memory"],
)
def test_a_pytorch_without_a_private_name_gets_the_ordinary_loader(programs, monkeypatch, capsys, private):
    monkeypatch.delattr(private)
    plain, fast = programs.feeding(program("return self.x[i], self.y[i]"))
    assert_same(plain, fast, quick=False, shuffle=True)
    assert capsys.readouterr().err.count("has changed its DataLoader") == 1
