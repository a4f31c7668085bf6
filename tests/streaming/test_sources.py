"""Files, folders, frames and arrays all give the same fit, and what cannot be used is refused."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bayesreg as br
from bayesreg.streaming.pieces import is_large
from tests.streaming.cases import assert_same, mixed_table

TABLE = mixed_table(900)
PARTS = [TABLE.iloc[start : start + 75] for start in range(0, 900, 75)]
FORMULA = "log(y) ~ a * soil + C(year) + wet"
NEW = mixed_table(10, seed=1)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Files of a few hundred rows stream as those of millions do."""
    monkeypatch.setattr("bayesreg.io.sources._HEAD_BYTES", 4096)
    monkeypatch.setattr("bayesreg.io.reading._LEAST_RUN", 100)
    monkeypatch.setattr("bayesreg.io.delimited._BLOCK_BYTES", 4096)
    monkeypatch.setattr("bayesreg.streaming.planning._HEAD_ROWS", 100)


def write(form, folder):
    path = folder / form
    match form:
        case "groups.parquet" | "one group.parquet":
            TABLE.to_parquet(path, row_group_size=70 if form == "groups.parquet" else 900)
        case "ordered.parquet":
            order = pd.CategoricalDtype(["peat", "silt", "clay", "sand", "loam"])
            TABLE.astype({"soil": order, "a": "float32"}).to_parquet(path, row_group_size=70)
        case "table.csv" | "table.csv.gz":
            TABLE.to_csv(path, index=False)
        case "continental.csv":
            TABLE.to_csv(path, index=False, sep=";", decimal=",")
        case "partitioned":
            TABLE.to_parquet(path, partition_cols=["soil", "year"])
        case "parquet folder" | "csv folder":
            path.mkdir()
            (path / "_SUCCESS").touch()
            for k, part in enumerate([*PARTS[:3], TABLE.iloc[:0], *PARTS[3:]]):
                if form == "parquet folder":
                    part.to_parquet(path / f"part-{k}.parquet")
                else:
                    part.to_csv(path / f"part-{k}.csv", index=False)
    return path


FORMS = ["groups.parquet", "one group.parquet", "ordered.parquet", "table.csv", "table.csv.gz"]
FORMS += ["continental.csv", "partitioned", "parquet folder", "csv folder"]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_or_folder_streams_to_the_fit_of_the_table_read_whole(form, tmp_path):
    path = write(form, tmp_path)
    whole = br.fit(FORMULA, br.read_table(path))
    assert whole.design.n == 900
    assert_same(br.fit_stream(FORMULA, path, rows=130), whole, NEW)


@pytest.mark.parametrize("form", ["parquet folder", "csv folder"])
def test_a_folder_is_read_in_the_order_of_its_numbers(form, tmp_path):
    path = write(form, tmp_path)
    assert_frame_equal(br.read_table(path), TABLE)
    assert_frame_equal(
        pd.concat(br.read_chunks(path, ["a", "soil"], rows=50)), TABLE[["a", "soil"]]
    )


def test_lists_and_functions_of_frames_and_paths_stream_to_the_same_fit(tmp_path):
    polars = pytest.importorskip("polars")
    PARTS[0].to_csv(tmp_path / "first.csv", index=False)
    whole = br.fit(FORMULA, TABLE)
    mixed = [tmp_path / "first.csv", polars.from_pandas(PARTS[1]), *PARTS[2:]]
    for data in (mixed, lambda: iter(PARTS)):
        assert_same(br.fit_stream(FORMULA, data), whole, NEW)


def test_arrays_on_disk_stream_to_the_same_fit(tmp_path):
    X, y = TABLE[["a", "b", "w"]].to_numpy(), TABLE["y"].to_numpy()
    np.save(tmp_path / "X.npy", X)
    fit = br.fit_stream("y ~ .", (np.load(tmp_path / "X.npy", mmap_mode="r"), y), rows=200)
    assert_same(fit, br.fit(br.Design.from_arrays(X, y)), X[:5])


def test_codes_in_one_file_and_words_in_another_are_labels_only_on_request(tmp_path):
    table = TABLE[["y"]].assign(g=np.r_[np.tile(["1", "2"], 225), np.tile(["2", "many"], 225)])
    table[:450].to_csv(tmp_path / "a.csv", index=False)
    table[450:].to_csv(tmp_path / "b.csv", index=False)
    streamed = br.fit_stream("y ~ C(g)", tmp_path, reading={"text": "g"})
    assert_same(streamed, br.fit("y ~ C(g)", table))
    with pytest.raises(br.InputError, match=r"b\.csv, 'many' in row 451 of column 'g'.*text="):
        br.fit_stream("y ~ g", tmp_path)


def test_reading_options_apply_and_a_files_oddity_is_reported_once(tmp_path):
    table = TABLE[["soil", "b", "y"]].round(3)
    text = (
        table.to_csv(index=False)
        + f"sand,-999,1\nTotal,{table['b'].sum()},{table['y'].sum() + 1}\n"
    )
    (tmp_path / "t.csv").write_text(text)
    with pytest.warns(br.BayesregWarning) as caught:
        fit = br.fit_stream("y ~ .", tmp_path / "t.csv", rows=200, reading={"missing": [-999]})
    assert [str(it.message).split()[0] for it in caught] == ["In", "Dropped"]
    assert (fit.design.n, fit.design.n_dropped) == (900, 1)


def late(**cells):
    return [TABLE, TABLE.iloc[[5]].assign(**cells).set_axis([900])]


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ a", iter(PARTS), {}, "more than once.*function"),
        ("y ~ a", "-", {}, "standard input"),
        ("y ~ a", "nowhere.parquet", {}, "no file nowhere.parquet"),
        ("y ~ a", 3, {}, "Cannot stream a int"),
        ("y ~ a", None, {}, "needs data"),
        ("y ~ a", [], {}, "no rows"),
        ("y ~ aa", TABLE, {}, "Did you mean 'a'"),
        ("y ~ a", TABLE.assign(a=np.nan), {}, "All 900 rows have missing values"),
        ("y ~ a", [TABLE, TABLE[["y"]]], {}, "no column 'a'"),
        ("y ~ a", late(a=np.inf), {}, "'a' is inf in row 900"),
        ("log(y) ~ a", late(y=-1.0), {}, "nan in row 900"),
        ("y ~ soil", late(soil="Clay"), {}, "differ only in case"),
        ("y ~ soil", late(soil="ash"), {"levels": {"soil": {*TABLE.soil}}}, "'ash' in row 900"),
        ("y ~ C(soil, reference='ash')", TABLE, {}, "no level 'ash'"),
        ("y ~ C(a) * soil * C(year)", TABLE, {}, "limit in chunks is 3,000"),
        ("y ~ a", TABLE.assign(y=0.1), {}, "response is constant"),
        ("y ~ a + b", TABLE.assign(y=TABLE.a - 3 * TABLE.b), {"rows": 50}, "fit is exact"),
        ("y ~ a + c", TABLE.assign(c=2 * TABLE.a), {"prior": br.priors.Flat()}, "aliased"),
        ("y ~ a", TABLE, {"prior": br.priors.Lasso()}, "no lasso"),
        ("y ~ a", TABLE, {"engine": br.NUTS()}, "only the engines"),
        ("y ~ a", TABLE, {"weights": np.ones(900)}, "name of a column"),
        ("y ~ a", TABLE, {"weights": "ww"}, "Did you mean 'w'"),
        ("y ~ a", TABLE, {"unpenalized": "b"}, "no term 'b'"),
        ("y ~ a", TABLE, {"separator": ";"}, "reading="),
        ("y ~ a", TABLE, {"rows": 0}, "rows=0"),
        ("y ~ .", (np.ones((5, 2)), np.ones(4)), {}, "one response for each row"),
    ],
)
def test_what_cannot_be_streamed_is_refused_with_its_cause(formula, data, options, message):
    with pytest.raises(br.InputError, match=message):
        br.fit_stream(formula, data, **options)


def test_a_folder_must_hold_one_kind_of_table(tmp_path):
    with pytest.raises(br.InputError, match=r"holds no \.parquet"):
        br.read_table(tmp_path)
    TABLE.to_parquet(tmp_path / "a.parquet")
    TABLE.drop(columns="w").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(br.InputError, match="has the column 'w'"):
        br.read_table(tmp_path)
    with pytest.raises(br.InputError, match=r"b\.parquet: The table has no column 'w'"):
        br.fit_stream("y ~ .", tmp_path)
    write("table.csv", tmp_path)
    with pytest.raises(br.InputError, match="same rows twice"):
        br.fit_stream("y ~ a", tmp_path)


@pytest.mark.parametrize("form", ["groups.parquet", "table.csv", "table.csv.gz", "csv folder"])
def test_a_table_too_large_for_memory_is_refused_whole_and_streams(form, tmp_path, monkeypatch):
    path = write(form, tmp_path)
    assert not is_large(path)
    monkeypatch.setattr("bayesreg.io.sources.most_bytes", lambda: 20_000)
    assert is_large(path)
    with pytest.raises(br.InputError, match="fit_stream"):
        br.read_table(path)
    assert br.fit_stream("y ~ a", path).design.n == 900


def test_a_table_that_fits_in_memory_is_not_streamed_if_too_wide_for_that(tmp_path, monkeypatch):
    path = write("groups.parquet", tmp_path)
    monkeypatch.setattr("bayesreg.streaming.pieces._WORTH_STREAMING", 20_000)
    assert is_large(path)
    monkeypatch.setattr("bayesreg.streaming.pieces.MAX_STREAMED_COLUMNS", 5)
    assert not is_large(path)


def test_a_stream_of_unknown_length_is_refused_once_it_is_too_long(monkeypatch):
    monkeypatch.setattr("bayesreg.io.sources.most_bytes", lambda: 30_000)
    file = gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(b"x,y\n" + b"1,2\n" * 100_000)))
    with pytest.raises(br.InputError, match="fit_stream"):
        br.read_table(file)
    assert file.tell() < 40_000
