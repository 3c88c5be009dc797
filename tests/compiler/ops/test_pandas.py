"""Row loops give pandas's own classes of number, and leave the table as pandas would."""

import numpy as np
import pandas as pd
import pytest
from harness import GAVE_UP, assert_same, interpreted, load, propose, refusal, runnable, staged

from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule

HEADER = "import numpy as np\nimport pandas as pd\n"


def mixed(index=None):
    columns = {"x": [0.5, -1.0, np.nan, 4.0], "n": [3, 1, 2, 0], "kind": list("abab"), "ok": [True, False, True, True]}
    return pd.DataFrame(columns, index=index)


def numeric():
    return mixed()[["x", "n"]]


def timed():
    return mixed(pd.date_range("2020-01-01", periods=4, freq="7h"))


def filtered():
    return mixed([9, 2, 5, 7])


def series():
    return mixed()["x"]


EVERY_ROW = "return [(i, r['x'], r.n) for i, r in df.iterrows()], [(t.Index, t.x, t[2]) for t in df.itertuples()]"
CASES = [
    *((maker, EVERY_ROW) for maker in (mixed, numeric, timed, filtered)),
    *((maker, "return [(df.iloc[i]['n'], df.iat[i, 0], df.n.iloc[-i], df.index[i]) for i in range(len(df))]")
      for maker in (mixed, numeric, filtered)),
    (filtered, "return [(df.loc[i, 'kind'], df['x'][i], df.at[i, 'ok'], df.loc[i].n) for i in df.index]"),
    (mixed, "for i in range(1, df.shape[0]):\n df.loc[i, 'x'] = df.loc[i - 1, 'x'] + 1\n df.at[i, 'n'] += 2.0"),
    (timed, "for t, r in df.iterrows():\n df.loc[t, 'x'] = t.hour\n df.loc[t, 'y'] = r['x']\n df.at[t, 'kind'] = 'z'"),
    (mixed,
     "for t in df.itertuples():\n if t.n < 3:\n  df.at[t.Index, 'late'] = t.n\n df.loc[t.Index, 'tag'] = t.kind"),
    (mixed, "for i in range(2):\n df.loc[i, 'tag'] = 'up' if i else 'down'"),
    (mixed, "last, out = None, []\nfor _, r in df.iterrows():\n"
            " if last is not None:\n  out.append(r.n - last.n)\n last = r\nreturn out"),
    (filtered, "df['y'] = df.apply(lambda r: r['x'] * 2 if r['kind'] == 'a' else 0, axis=1)"),
    (mixed, "return df[['x', 'n']].apply(lambda r, k: r.n > k, axis=1, args=(1,))"),
    (timed, "return df['n'].map(lambda n: 'odd' if n % 2 else 'even')"),
    (mixed, "return df['kind'].apply(lambda kind: {'a': 1, 'b': 5}[kind])"),
    (mixed, "return [(df['x'].iloc[: i + 2].mean(), df.n[i:].std(), df.n.values[i]) for i in range(3)]"),
    (numeric, "return [a * b for a, b in zip(df.x, df['n'])], [a + b for a, b in df.itertuples(index=False)]"),
    (numeric,
     "return [(df.loc[i - 2 : i, 'n'].sum(), np.mean(df[i:].n), df.iloc[i:]['x'].iloc[-1]) for i in range(3)]"),
    (timed, "return df['x'].rolling(2).apply(lambda w: w[-1] - w.mean(), raw=True)"),
    (mixed, "return df.n.rolling(3).apply(lambda w: w.iloc[0] / w.std())"),
    (lambda: timed().reset_index(), "df['y'] = [t['index'].hour for _, t in df.iterrows()]\ndf['z'] = np.ones(4)"),
    (lambda: timed().reset_index(), "return [df.at[i, 'index'] for i in range(len(df)) if df.ok[i]]"),
    (series, "for i in range(3):\n df.iloc[i] = df[i + 1] * 2"),
    (filtered, "return [(df[df['kind'] == r['kind']]['x'].mean(), (df.n > r.n).sum()) for _, r in df.iterrows()]"),
    (mixed, "return [df.loc[(df.n >= i) & ~(df.kind != 'a'), 'n'].max() for i in df.n]"),
    (mixed, "return [(len(df[df.n > i]), df[df.n > i].empty, df.x[df.n > i].sum()) for i in range(9)]"),
    (filtered, "return [np.sqrt((df.x - i) ** 2 + df.n).min() for i in range(9)]"),
    (filtered, "return [(df.n - i).abs().idxmin() for i in range(9)]"),
    (mixed, "return [(df.n[i:] * df.x[i:]).median() for i in range(2)]"),
    (mixed, "return [df.n[i:].corr(df.n[i:] ** 2) + df.n[i:].cov(df.n[i:]) for i in range(2)]"),
    (mixed, "return [[r.n for _, r in df.iloc[i:].iterrows()][0] for i in range(3)]"),
    (mixed, "return [(i, r.get('x'), r.get('y', 2)) for i, r in df.sort_values('n').iterrows()]"),
    (mixed, "return [r['n'] * 2 for r in df.dropna().to_dict('records')]"),
    (numeric, "return [row.sum() for row in df.values], [row[0] for row in df[['n']].to_numpy()]"),
    (filtered, "return df.apply(lambda r: pd.Series({'a': r.x * 2, 'b': r.n}), axis=1)"),
    (numeric, "return df.apply(lambda r: pd.Series([r.x, r.n + 1]), axis=1)"),
    (timed, "return [((df.index[i] - df.index[0]).total_seconds(), (df.index[0] - df.index[i]).days,"
            " (df.index[0] - df.index[i]).seconds, df.index[i].weekday()) for i in range(4)]"),
    (lambda: timed().reset_index(names="t"),
     "return [(a.t < b.t, b.t - a.t > pd.Timedelta(hours=8)) for a in df.itertuples() for b in df.itertuples()]"),
]  # fmt: skip


def function_of(body):
    return load(f"def f(df):\n {body.replace(chr(10), chr(10) + ' ')}\n", HEADER).f


def assert_same_tables(want, got):
    if isinstance(want, pd.DataFrame | pd.Series):
        compare = pd.testing.assert_frame_equal if want.ndim == 2 else pd.testing.assert_series_equal
        return compare(want, got, check_exact=True)
    return assert_same(want, got, 1e-14)


@pytest.mark.parametrize(("maker", "body"), CASES)
def test_row_loops(maker, body):
    function, mine, theirs = function_of(body), maker(), maker()
    result = staged(function, maker())
    got = interpreted(Optimiser(result.program).under(Schedule()), result.parameters, function, [theirs])
    assert_same_tables(function(mine), got)
    assert_same_tables(mine, theirs)


def test_a_kernel_declines_what_pandas_would_not_store():
    function = function_of("for i, row in df.iterrows():\n df.loc[i, 'n'] = row['n'] / 2 if row['ok'] else 7")
    mine, theirs = mixed().assign(n=[2, 3, 4, 6]), mixed().assign(n=[2, 3, 4, 6])
    run = runnable(propose(function, theirs)[0].code, function)
    assert_same_tables(function(mine), run(theirs))
    assert_same_tables(mine, theirs)
    assert run(theirs) is GAVE_UP
    assert_same_tables(mine, theirs)


def test_a_column_that_is_kept_and_written_is_refused():
    function = function_of("old = df['x']\nfor i in range(1, 4):\n df.loc[i, 'x'] = old[i - 1]")
    assert "kept in a variable" in refusal(function, mixed()).reason


def test_rows_that_pandas_would_line_up_by_label_are_refused():
    function = function_of("return [(df.n[i : i + 2] - df.n[i + 1 : i + 3]).sum() for i in range(9)]")
    assert "`-` has no compiled form" in refusal(function, mixed()).reason
