import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest
from werkzeug.wrappers import Response

from anchorflow.errors import InputError, RunError
from anchorflow.runs.guard import Guard
from anchorflow.runtime import storage, transfers
from anchorflow.runtime.reach import check_workers_reach
from anchorflow.runtime.secrets import redact
from tests.support.s3 import Traffic, failure


@pytest.fixture(params=["path", "file", "s3"])
def root(request, tmp_path, s3):
    return {"path": str(tmp_path), "file": f"file://{tmp_path}", "s3": s3.bucket()}[request.param]


def test_files_are_written_listed_replaced_and_removed(root):
    file = storage.join(root, "a", "b [1]*.bin")
    neighbour = storage.join(root, "a", "b 1x.bin")
    assert not storage.exists(file)
    assert storage.list_names(storage.join(root, "a")) == []
    storage.write_bytes(file, b"old")
    storage.write_bytes(file, pa.py_buffer(b"new"))
    storage.write_bytes(neighbour, b"")
    storage.write_bytes(storage.join(root, "a", "deep", "c"), memoryview(b"c"))
    assert storage.read_bytes(file) == storage.read_buffer(file).to_pybytes() == b"new"
    assert storage.read_buffer(neighbour).size == 0
    assert storage.list_names(storage.join(root, "a")) == ["b 1x.bin", "b [1]*.bin", "deep"]
    storage.remove([file, file, storage.join(root, "a", "deep")])
    assert storage.list_names(storage.join(root, "a")) == ["b 1x.bin"]
    with pytest.raises(FileNotFoundError):
        storage.read_buffer(file)


def test_exactly_one_of_many_racing_creators_wins(root):
    url = storage.join(root, "manifest.json")

    def create(number):
        try:
            storage.create_bytes(url, b"%d" % number)
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(create, range(8)))
    assert sum(won) == 1
    assert storage.read_bytes(url) == b"%d" % won.index(True)


def test_a_disk_that_fills_mid_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    storage.write_bytes(str(tmp_path / "file"), b"old")

    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        storage.write_bytes(str(tmp_path / "file"), b"new contents")
    assert os.listdir(tmp_path) == ["file"]
    assert (tmp_path / "file").read_bytes() == b"old"


def test_server_errors_are_retried(s3):
    url = storage.join(s3.bucket(), "file")
    requests = []

    def fail_two_in_three(request, serve):
        requests.append(request.method)
        return failure() if len(requests) % 3 else serve()

    with s3.hooked(fail_two_in_three):
        storage.write_bytes(url, b"data")
        assert storage.exists(url)
    assert requests == ["PUT"] * 3 + ["HEAD"] * 3


def test_a_creation_whose_reply_was_lost_still_succeeds(s3):
    url = storage.join(s3.bucket(), "file")

    def lose_success(request, serve):
        reply = serve()
        return failure() if request.method == "PUT" and reply.status_code == 200 else reply

    with s3.hooked(lose_success):
        storage.create_bytes(url, b"mine")
    assert storage.read_bytes(url) == b"mine"


@pytest.mark.parametrize("call", [storage.exists, storage.list_names, storage.read_bytes])
def test_a_store_that_is_down_is_not_taken_for_an_empty_one(s3, call):
    url = storage.join(s3.bucket(), "file")
    with s3.hooked(lambda request, serve: failure()), pytest.raises(RunError, match="failed 5 times at s3://"):
        call(url)


def test_a_refusal_is_not_retried(s3):
    url = s3.bucket()
    requests = []

    def refuse(request, serve):
        requests.append(request.method)
        return failure(403, "AccessDenied")

    with s3.hooked(refuse), pytest.raises(InputError, match=f"Cannot write to {url}"):
        check_workers_reach(url)
    assert requests == ["PUT"]


def test_a_mistyped_bucket_is_an_error_and_is_not_created(s3):
    with pytest.raises(InputError, match="bucket does not exist"):
        check_workers_reach("s3://no-such-bucket/run")


def test_an_unknown_scheme_is_bad_input_without_its_password():
    with pytest.raises(InputError, match="Cannot open nosuch://host/x") as error:
        storage.exists("nosuch://user:hunter2@host/x")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("sftp://ann:p@ss@host/data", "sftp://host/data"),
        ("https://token@host/a.parquet?X-Amz-Signature=abc&b=c", "https://host/a.parquet"),
        ("cannot read 'https://host/a?sig=abc' now", "cannot read 'https://host/a' now"),
        ("zip://*.csv::ftp://ann:pw@host/a.zip", "zip://*.csv::ftp://host/a.zip"),
        ("s3://KEY:se/cr+et@bucket/run", "s3://bucket/run"),
        ("ftp://u:12/ab@h/x", "ftp://h/x"),
        ("ftp://a@b.com:p/w@h/x", "ftp://h/x"),
        ("ftp://ann:12?ab@host/x", "ftp://host/x"),
        ("smb://CORP\\ann:pa?ss@host/x", "smb://host/x"),
        ("ftp://ann:p@ss?word@host/x", "ftp://host/x"),
        ("sftp://host:22/ann@example.org/x", None),
        ("http://h/x?TOKEN", "http://h/x"),
        ("https://h?user=a@b.com&sig=abc", "https://h"),
        ("sftp://ann@host:22/home/ann@example.org/x", "sftp://host:22/home/ann@example.org/x"),
        ("s3://bucket/by=ann@example.org/part-?.parquet", None),
        ("http://host:8080/by=ann@example.org/a.parquet", None),
        ("abfs://container@account.dfs.core.windows.net/data", None),
        ("/data/what?x=1", None),
    ],
)
def test_redact_hides_credentials_and_nothing_else(text, shown):
    assert redact(text) == (shown or text)


def test_a_second_job_is_refused_until_the_holder_dies(tmp_path):
    program = "import sys; from anchorflow.runs.guard import Guard\nwith Guard(sys.argv[1]).held(): input('held\\n')"
    (tmp_path / "part").write_text("")
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline() == b"held\n"
        partial = tmp_path / f".half-written{storage.PARTIAL}"
        partial.write_text("")
        assert storage.list_names(str(tmp_path)) == ["part"]
        with pytest.raises(RunError, match="Another job is working in"), Guard(str(tmp_path)).held():
            pass
        holder.kill()
    with Guard(str(tmp_path)).held():
        pass


def test_a_file_in_place_of_the_folder_is_bad_input(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(InputError, match="Cannot write to"), Guard(str(tmp_path / "file")).held():
        pass


@pytest.mark.parametrize("scheme", ["file://", "file:", "local://"])
def test_every_spelling_of_a_local_url_is_a_local_path(tmp_path, scheme):
    assert storage.local_path(f"{scheme}{tmp_path}") == tmp_path


def test_the_users_own_file_system_keeps_its_listings(s3):
    bucket, theirs = s3.bucket(), fsspec.filesystem("s3")
    theirs.pipe_file(f"{bucket}/a", b"")
    theirs.ls(bucket)
    assert storage.list_names(bucket) == ["a"]
    assert len(theirs.dircache) == 1
    theirs.pipe_file(f"{bucket}/b", b"")
    assert storage.list_names(bucket) == ["a", "b"]


def unsupported(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")


def test_creation_needs_no_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", unsupported)
    storage.create_bytes(str(tmp_path / "file"), b"data")
    assert storage.list_names(str(tmp_path)) == ["file"]


def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(InputError, match="with locks"), Guard(str(tmp_path)).held():
        pass


@pytest.mark.parametrize("write", [storage.write_bytes, storage.create_bytes])
def test_bytes_are_on_disk_before_they_have_their_name(tmp_path, monkeypatch, write):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((file.read(), (tmp_path / "file").exists())))
    write(str(tmp_path / "file"), b"data")
    assert synced == [(b"data", False)]


def test_a_store_that_writes_in_place_never_shows_half_a_file(tmp_path, monkeypatch):
    def cut_short(store, path, data):
        whole_write(store, path, data[:2])
        raise KeyboardInterrupt

    monkeypatch.setattr(storage, "_WRITTEN_IN_PLACE", ("memory://",))
    folder, store_class = f"memory://{tmp_path.name}", fsspec.get_filesystem_class("memory")
    storage.write_bytes(f"{folder}/file", b"first")
    storage.write_bytes(f"{folder}/file", b"second")
    with pytest.raises(FileExistsError):
        storage.create_bytes(f"{folder}/file", b"third")
    whole_write = store_class.pipe_file
    monkeypatch.setattr(store_class, "pipe_file", cut_short)
    with pytest.raises(KeyboardInterrupt):
        storage.write_bytes(f"{folder}/file", b"fourth")
    assert storage.list_names(folder) == ["file"]
    assert storage.read_bytes(f"{folder}/file") == b"second"


def test_a_folder_marker_is_no_file(s3):
    bucket = s3.bucket()
    store, name = storage.filesystem(bucket)
    for marker in "scored/", "scored/day=1/":
        store.call_s3("put_object", Bucket=name, Key=marker)
    assert storage.list_names(f"{bucket}/scored") == ["day=1"]
    assert storage.list_names(f"{bucket}/scored/day=1") == storage.files_under(f"{bucket}/scored") == []
    assert storage.first_file(f"{bucket}/scored", lambda name: False) is None


def test_many_files_take_one_request_each_and_travel_together(s3):
    bucket, traffic = s3.bucket(), Traffic(delay=0.2)
    files = {f"{bucket}/{number}": b"%d" % number for number in range(20)}
    with s3.hooked(traffic):
        storage.write_many(files)
        assert transfers.at_once(storage.read_bytes, files) == list(files.values())
        storage.remove_files(files)
    assert [method for method, _ in traffic.requests] == ["PUT"] * 20 + ["GET"] * 20 + ["POST"]
    assert traffic.most_at_once > 12
    assert storage.list_names(bucket) == []


@pytest.mark.parametrize(
    "reply",
    [failure(501, "NotImplemented"), Response("<DeleteResult><Error><Key>a</Key></Error></DeleteResult>")],
    ids=["unknown", "in part"],
)
def test_what_a_joint_deletion_leaves_is_deleted_alone(s3, reply):
    bucket = s3.bucket()
    storage.write_many(files := {f"{bucket}/a": b"", f"{bucket}/b": b""})
    with s3.hooked(lambda request, serve: reply if request.method == "POST" else serve()):
        storage.remove_files(files)
    assert not storage.exists(f"{bucket}/a")


def test_a_kept_file_is_fetched_once_and_never_outlives_a_write_or_removal(s3):
    url, traffic = f"{s3.bucket()}/file", Traffic()
    with s3.hooked(traffic):
        storage.write_bytes(url, b"first", keep=True)
        assert storage.read_buffer(url, keep=True).to_pybytes() == b"first"
        storage.write_bytes(url, b"second")
        assert [storage.read_buffer(url, keep=True).to_pybytes() for _ in range(2)] == [b"second"] * 2
    assert [method for method, _ in traffic.requests] == ["PUT", "PUT", "GET"]
    storage.remove([url])
    with pytest.raises(FileNotFoundError):
        storage.read_buffer(url, keep=True)


@pytest.mark.parametrize(
    ("number", "kind"), [(errno.ENOSPC, RunError), (errno.EDQUOT, RunError), (errno.EROFS, InputError)]
)
def test_a_full_disk_is_worth_a_retry_and_a_read_only_one_is_not(tmp_path, monkeypatch, number, kind):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(kind, match=os.strerror(number)), Guard(str(tmp_path)).held():
        pass
