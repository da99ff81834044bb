import os
import stat

import pytest

from markstep._support.atomic_file import _temporary_prefix, atomic_write


def write(path, content, error=None):
    with atomic_write(path) as file:
        file.write(content)
        file.flush()
        if error:
            raise error


def test_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path / "last.pt", b"old")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "last.pt", b"new", KeyboardInterrupt())
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"last.pt": b"old"}


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_mode_is_kept_from_the_first_byte(tmp_path, mode):
    path = tmp_path / "last.pt"
    path.touch()
    path.chmod(mode)
    with atomic_write(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_new_file_has_the_usual_mode_under_the_longest_name(tmp_path):
    (tmp_path / "plain").touch()
    write(tmp_path / ("n" * 255), b"new")
    assert len({each.stat().st_mode for each in tmp_path.iterdir()}) == 1


def test_symbolic_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("target")
    for content in (b"first", b"second"):
        write(tmp_path / "link", content)
        assert (tmp_path / "target").read_bytes() == content


def test_writers_of_one_path_do_not_disturb_each_other(tmp_path):
    path = tmp_path / "last.pt"
    with atomic_write(path) as slow:
        slow.write(b"slow ")
        slow.flush()
        write(path, b"fast")
        assert path.read_bytes() == b"fast"
        slow.write(b"writer")
    assert path.read_bytes() == b"slow writer"


def test_next_write_removes_what_a_killed_writer_left(tmp_path):
    path = tmp_path / "last.pt"
    (tmp_path / f"{_temporary_prefix(path)}0123.partial").write_bytes(b"half")
    write(path, b"new")
    assert list(tmp_path.iterdir()) == [path]


def test_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(tmp_path / "pipe", b"bytes")
        assert reader.read() == b"bytes"


def test_error_names_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/last\.pt'$"):
        write(tmp_path / "absent/last.pt", b"new")
