import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import bayesreg as br
from bayesreg.selection.splits import RowLocator


def splits(splitter, table):
    origin = RowLocator(br.Design.from_formula("y ~ a", table), table)
    return list(splitter.splits(origin, np.arange(len(table)), np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("splitter", "folds", "times"),
    [
        (br.KFold(7), 7, 1),
        (br.KFold(3, repeats=4), 12, 4),
        (br.KFold(6, groups="site"), 6, 1),
        (br.LeaveOneOut(), 120, 1),
        (br.LeaveOneOut(groups="site"), 20, 1),
    ],
    ids=str,
)
def test_every_row_is_tested_equally_often_by_all_the_others(table, splitter, folds, times):
    found = splits(splitter, table)
    assert len({tuple(test) for _, test in found}) == len(found) == folds
    assert (np.bincount(np.concatenate([test for _, test in found])) == times).all()
    assert all(sorted([*train, *test]) == list(range(120)) for train, test in found)


@pytest.mark.parametrize("kind", [br.KFold, br.HoldOut, br.LeaveOneOut])
def test_no_group_is_on_both_sides(table, kind):
    site = table["site"].to_numpy()
    for groups in ("site", site, table["site"].map("site {}".format)):
        for train, test in splits(kind(groups=groups), table):
            assert set(site[train]).isdisjoint(site[test])


def test_a_hold_out_takes_its_share(table):
    ((train, test),) = splits(br.HoldOut(0.3), table)
    assert (len(train), len(test)) == (84, 36)


def test_forward_in_time_equals_scikit_learns_split(table):
    expected = TimeSeriesSplit(6, gap=3).split(table)
    for ours, theirs in zip(splits(br.ForwardInTime(6, gap=3), table), expected, strict=True):
        assert [part.tolist() for part in ours] == [part.tolist() for part in theirs]


@pytest.mark.parametrize("form", ["number", "date", "text"])
def test_unsorted_and_tied_times_train_only_on_the_past(table, form):
    dates = pd.Timestamp("2024-09-25") + pd.to_timedelta(table["site"], unit="D")
    table["when"] = {"number": table["site"], "date": dates, "text": dates.astype(str)}[form]
    found = splits(br.ForwardInTime(3, time="when"), table)
    spans = [(dates.iloc[train].max(), dates.iloc[test].min()) for train, test in found]
    assert [(start - end).days for end, start in spans] == [1, 1, 1]


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (lambda: 1, "folds=1"),
        (lambda: 0.2, "folds=0.2"),
        (lambda: 121, "at least 121 distinct rows"),
        (lambda: br.KFold(4, groups="g"), "at least 4 distinct groups"),
        (lambda: br.KFold(4, groups="sit"), "Did you mean 'site'"),
        (lambda: br.KFold(4, groups=[1, 2]), "each of the 120 rows"),
        (lambda: br.KFold(4, groups=[None, *range(119)]), "missing in row 'row0'"),
        (lambda: br.KFold(4, repeats=2, shuffle=False), "every repeat is the same"),
        (lambda: br.HoldOut(25), "such as 0.25"),
        (lambda: br.ForwardInTime(time="g"), "dates such as"),
        (lambda: br.ForwardInTime(5, gap=20), "too few"),
        (lambda: [([0, 1, 2], [2, 3])], "both trains and tests on row 'row2'"),
        (lambda: [([0, 1, 2], [120])], "from 0 to 119"),
    ],
)
def test_mistakes_are_named(table, folds, message):
    with pytest.raises(br.InputError, match=message):
        br.cross_validate("y ~ a", table, folds=folds())


def test_shuffled_groups_are_refused_though_rows_were_dropped(table):
    with pytest.warns(br.BayesregWarning, match="Dropped"):
        fit = br.fit("y ~ a", table.assign(a=table.a.mask(table.b > table.b.median())))
    with pytest.raises(br.InputError, match="another order"):
        br.cross_validate(fit, folds=br.KFold(3, groups=table.g.sample(frac=1, random_state=0)))
