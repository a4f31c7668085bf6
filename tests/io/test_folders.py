"""A folder is one table."""

import pandas as pd
import pytest

import bayesreg as br


def folder(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_one_file_settles_the_decimal_mark_of_the_next(tmp_path):
    folder(tmp_path, {"1.tsv": "x\ty\n1.250\t2,5\n", "2.tsv": "x\ty\n1.300\t3\n"})
    assert br.read_table(tmp_path)["x"].tolist() == [1250, 1300]
    assert pd.concat(br.read_chunks(tmp_path))["x"].tolist() == [1250, 1300]


def test_a_later_file_that_contradicts_an_assumed_mark_is_a_question(tmp_path):
    folder(tmp_path, {"1.tsv": "x\ty\n1.300\t3\n", "2.tsv": "x\ty\n1.250\t2,5\n"})
    with pytest.raises(br.InputError, match=r"1\.tsv, '1\.300'.*decimal="):
        br.read_table(tmp_path)
    assert br.read_table(tmp_path, decimal=",")["x"].tolist() == [1300, 1250]


def test_a_percent_sign_in_only_some_files_is_refused(tmp_path):
    folder(tmp_path, {"1.csv": "x,y\n12%,1\n", "2.csv": "x,y\n12,2\n"})
    with pytest.raises(br.InputError, match="'12' in row 1 of column 'x'"):
        br.read_table(tmp_path)


def test_a_column_that_is_blank_in_the_first_file_may_hold_labels(tmp_path):
    folder(tmp_path, {"1.csv": "g,y\n,1\n", "2.csv": "g,y\na,2\n", "3.csv": "g,y\n07,2\n"})
    assert br.read_table(tmp_path)["g"].equals(pd.Series([None, "a", "07"], dtype="str"))


def test_a_linked_subfolder_is_read_once(tmp_path):
    folder(tmp_path, {"all/1.csv": "x,y\n1,2\n", "elsewhere/2.csv": "x,y\n3,4\n"})
    (tmp_path / "all" / "more").symlink_to(tmp_path / "elsewhere")
    assert br.read_table(tmp_path / "all")["x"].tolist() == [1, 3]
    (tmp_path / "elsewhere" / "loop").symlink_to(tmp_path / "all")
    with pytest.raises(br.InputError, match="are one folder"):
        br.read_table(tmp_path / "all")


@pytest.mark.parametrize(
    ("names", "values"),
    [(["0.5", "1", "2.5"], [0.5, 1, 2.5]), (["1", "low"], None), (["3.1", "3.10"], None)],
)
def test_the_values_in_folder_names_have_one_type(tmp_path, names, values):
    folder(tmp_path, {f"dose={name}/part.csv": "x,y\n1,2\n" for name in names})
    assert br.read_table(tmp_path)["dose"].tolist() == (values or names)
