from itertools import count

import numpy as np

import bayesreg as br


def test_folds_show_progress_only_once_they_have_taken_five_seconds(monkeypatch, capsys):
    design = br.Design.from_arrays(np.arange(20.0)[:, None], np.arange(20.0) % 3)
    for seconds, lines in (0, []), (2, ["Fold 3 of 7, after 6 s", "Fold 6 of 7, after 12 s"]):
        monkeypatch.setattr("bayesreg.progress.monotonic", count(step=seconds).__next__)
        br.cross_validate(design, folds=7, penalty=1)
        assert capsys.readouterr().err.splitlines() == lines


def test_predictions_from_draws_show_progress(monkeypatch, capsys):
    X = np.linspace(0, 1, 300)[:, None]
    fit = br.fit(br.Design.from_arrays(X, np.arange(300) % 3), family="poisson", seed=1)
    monkeypatch.setattr("bayesreg.progress.monotonic", count(step=2).__next__)
    fit.predict(X)
    assert capsys.readouterr().err == "Row 300 of 300, after 6 s\n"
