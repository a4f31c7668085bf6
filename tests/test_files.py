import pytest

from bayesreg.errors import InputError
from bayesreg.files import replacing


def write(path, text, *, interrupt=False):
    with replacing(path) as draft:
        draft.write_text(text)
        if interrupt:
            raise KeyboardInterrupt


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "new" / "folder" / "fit.nc"
    write(path, "old")
    with pytest.raises(KeyboardInterrupt):
        write(path, "new", interrupt=True)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_link_is_followed_and_permissions_are_kept(tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write(link, "new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", [".", "file/below"])
def test_a_place_that_cannot_hold_the_file_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        write(tmp_path / name, "text")
