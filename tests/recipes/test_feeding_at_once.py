"""The sampler's rows as arrays, and all of a dataset's items from one run through `__getitem__`."""

import pytest
from test_feeding import assert_same, program

from speedwell.verify.facts import difference, facts_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

from speedwell.runtime.recipes.feeding_columns import collated_at_once  # noqa: E402

AT_ONCE = [
    "return torch.tensor(self.a[i], dtype=torch.float32), torch.tensor(self.b[i]), "
    "torch.tensor([self.b[i], self.b[0]])",
    "return torch.FloatTensor(self.a[i, 1:]), torch.LongTensor([self.b[i]]), self.a[i, 0], float(self.b[i]) / 3, 7",
    "x = torch.from_numpy((self.a[i] - self.a.mean(0)) / 3).float()\n"
    "return {'x': x.unsqueeze(0), 'word': self.words[i]}",
    "return self.images[i][0].permute(1, 0).reshape(-1) * 0.1, self.y[i].float() / 7, self.words[i]",
    "if torch.is_tensor(i):\n    i = i.tolist()\nat = i % 20\n"
    "return self.a[at : at + 3, 0].astype('f'), self.x[at + 3]",
    "row = self.mixed.iloc[i]\n"
    "return torch.tensor(row[['p', 'q']].values.astype('f')), NAMES[row.s], torch.tensor(row['k'])",
    "return self.numbers.iloc[i, :-1].to_numpy('f'), self.numbers.iloc[i, -1], self.numbers.iloc[i].drop('k').values",
    "return self.mixed.loc[i, 'q'], self.mixed['s'].iloc[i], self.numbers['k'][i]",
]
ONE_BY_ONE = [
    "return self.x[i].exp()",
    "return self.x[i] - self.x[i].mean()",
    "return self.x[i] * 2 if i == 7 else self.x[i]",
    "x = self.x[i].clone()\nx[0] = 1\nreturn x",
    "return (self.a[i] * 1000).astype('uint8')",
    "return torch.tensor(self.x[i].tolist()[:1])",
    "return self.x[i].view(torch.int32)",
    "return self.x[i] + self.y[i]",
]


@pytest.mark.parametrize("item", AT_ONCE + ONE_BY_ONE)
def test_all_items_at_once_are_the_same_to_the_bit(programs, item):
    plain, fast = programs.feeding(program(item))
    assert_same(plain, fast, shuffle=True)
    dataset, rows = plain.Rows(), list(range(23))
    if item in ONE_BY_ONE:
        with pytest.raises(Exception, match="no form for all rows"):
            collated_at_once(dataset, rows)
    else:
        want = torch.utils.data.default_collate([dataset[row] for row in rows])
        assert difference(facts_of(want), facts_of(collated_at_once(dataset, rows))) is None


@pytest.mark.parametrize("own_generator", [False, True])
def test_the_generator_is_drawn_from_when_the_sampler_would(programs, own_generator):
    plain, fast = programs.feeding(program("return self.a.T.T[i], i", "Subset(Rows(), list(range(2, 22)))"))
    for batch_size in (1, 5, 7, 20, 30):
        for drop_last in (False, True):
            options = {"batch_size": batch_size, "drop_last": drop_last, "own_generator": own_generator}
            assert_same(plain, fast, shuffle=True, **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda dataset: dataset.mixed.iloc.__setitem__((slice(None), 4), "b"),
        lambda dataset: setattr(dataset.mixed, "columns", ["q", "p", "r", "k", "s"]),
        lambda dataset: dataset.mixed.sort_values("p", inplace=True),
        lambda dataset: type(dataset).__getitem__.__globals__["NAMES"].update(a=0.0),
    ],
)
def test_a_change_in_the_middle_of_a_pass_shows(programs, change):
    item = "row = self.mixed.iloc[i]\nreturn row['p'], str(NAMES[row['s']])"
    assert_same(*programs.feeding(program(item)), during=change, count=2)


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_dataset_that_grows_in_the_middle_of_a_pass(programs, drop_last):
    def grow(dataset):
        dataset.a = dataset.a[[*range(len(dataset.a)), *range(7)]]

    assert_same(*programs.feeding(program("return self.a[i]")), shuffle=True, drop_last=drop_last, during=grow)


def test_an_index_keeps_its_dtype(programs):
    assert_same(*programs.feeding(program("return self.a[i], i", "Subset(Rows(), np.arange(9, dtype='int32'))")))
