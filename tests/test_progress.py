from itertools import count

import numpy as np

import bayesreg as br


def test_folds_show_progress_only_once_they_have_taken_five_seconds(monkeypatch, capsys):
    design = br.Design.from_arrays(np.arange(20.0)[:, None], np.arange(20.0) % 3)
    for seconds, lines in (0, []), (2, ["Fold 3 of 7, after 6 s", "Fold 6 of 7, after 12 s"]):
        monkeypatch.setattr("bayesreg.progress.monotonic", count(step=seconds).__next__)
        br.cross_validate(design, folds=7, penalty=1)
        assert capsys.readouterr().err.splitlines() == lines
