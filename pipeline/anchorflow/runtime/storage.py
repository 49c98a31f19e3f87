"""Read and write whole files at any fsspec URL. A file appears complete or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, cast

import fsspec
from filelock import FileLock

from anchorflow.errors import InputError
from anchorflow.runtime.retries import retried
from anchorflow.runtime.secrets import redact

if TYPE_CHECKING:
    import pyarrow as pa

Bytes: TypeAlias = "bytes | memoryview | pa.Buffer"

# Files with this ending are the runtime's own, and listings leave them out.
HOUSEKEEPING = ".anchorflow"
PARTIAL = f".partial{HOUSEKEEPING}"

_PARALLEL_DELETIONS = 16
# These stores show a file while it is being written, and can rename one over another.
_WRITTEN_IN_PLACE = ("sftp://", "ssh://", "ftp://", "hdfs://")
# fsspec has two names for this machine's disks, and Hadoop writes `file:/data`.
_LOCAL_SCHEME = re.compile(r"^(file|local):(//|(?=/))")


def local_path(url: str) -> Path | None:
    """The absolute path that a URL names on this machine, or None if it names another store."""
    path = _LOCAL_SCHEME.sub("", url)
    return None if "://" in path else Path(os.path.abspath(os.path.expanduser(path)))


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    if path := local_path(url):
        return fsspec.filesystem("file"), path.as_posix()
    # Other processes write here too, so a remembered listing would be out of date. With this option fsspec also
    # keeps the instance apart from the user's. SFTP remembers nothing, and would hand the option to paramiko.
    options = {} if url.startswith(("sftp://", "ssh://")) else {"use_listings_cache": False}
    try:
        store, inner_path = fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        fix = "Install s3fs." if url.startswith("s3") else "Check the scheme, or install its fsspec package."
        raise InputError(redact(f"Cannot open {url} ({error}). {fix}")) from None
    return store, inner_path


def join(url: str, *parts: str) -> str:
    return "/".join([url.rstrip("/"), *(part.strip("/") for part in parts if part)]) or "/"


def absolute(url: str) -> str:
    """A form of the URL that means the same in any working folder."""
    path = local_path(url)
    return path.as_posix() if path else url.rstrip("/")


@retried
def info(url: str) -> dict[str, Any]:
    """A file's `size`, and whatever its store says of its version."""
    # Local files go around fsspec, whose work for each call doubles the time that tiny shards take.
    if path := local_path(url):
        status = path.stat()
        return {"size": status.st_size, "mtime": status.st_mtime}
    store, inner_path = filesystem(url)
    return dict(store.info(inner_path))


def exists(url: str) -> bool:
    # fsspec's own `exists` answers False when the store is down.
    try:
        info(url)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


@retried
def list_names(url: str) -> list[str]:
    """The sorted names of the files and folders directly in a folder; none if there is no such folder."""
    store, path = filesystem(url)
    try:
        entries = {entry.rstrip("/") for entry in store.ls(path, detail=False)} - {path.rstrip("/")}
    except FileNotFoundError:
        return []
    return sorted(entry.rpartition("/")[2] for entry in entries if not entry.endswith(HOUSEKEEPING))


@retried
def files_under(url: str) -> list[str]:
    """Every file below a folder, as paths relative to it."""
    store, root = filesystem(url)
    paths = (path.removeprefix(root).lstrip("/") for path in store.find(root))
    return [path for path in paths if not path.endswith(HOUSEKEEPING)]


@retried
def first_file(url: str, is_skipped: Callable[[str], bool]) -> str | None:
    """Some file below a folder, found without listing them all. Skipped names are not looked into."""
    store, root = filesystem(url)
    for folder, folders, names in store.walk(root):
        folders[:] = filterfalse(is_skipped, folders)
        for name in filterfalse(is_skipped, names):
            return f"{folder.removeprefix(root)}/{name}".lstrip("/")
    return None


def open_bytes(url: str) -> IO[bytes]:
    """For reading parts of a file. The caller retries."""
    import pyarrow as pa

    if path := local_path(url):
        return cast(IO[bytes], pa.OSFile(str(path)))
    store, inner_path = filesystem(url)
    # Parquet's reader jumps between columns and buffers for itself, so reading ahead would only waste transfers.
    return cast(IO[bytes], store.open(inner_path, "rb", cache_type="none"))


@retried
def read_bytes(url: str) -> bytes:
    store, path = filesystem(url)
    return bytes(store.cat_file(path))


@retried
def read_buffer(url: str) -> "pa.Buffer":
    """A file's bytes, mapped into memory when it is local."""
    import pyarrow as pa

    if path := local_path(url):
        with pa.memory_map(str(path)) as file:
            return file.read_buffer()
    return pa.py_buffer(read_bytes(url))


@retried
def write_bytes(url: str, data: Bytes) -> None:
    """Write or replace a file in one step, and make its folders."""
    if path := local_path(url):
        with _partial_beside(path, data) as partial:
            partial.replace(path)
    else:
        _upload(url, data)


@retried
def create_bytes(url: str, data: Bytes) -> None:
    """Write a file that must not exist yet. Of racing writers, all but one get FileExistsError.

    On an object store the writers' bytes must differ: that is how one knows its own write after a lost reply.
    """
    if path := local_path(url):
        # A hard link would need no lock, but exFAT, SMB shares and mounted buckets may have none.
        with _partial_beside(path, data) as partial, file_lock(path.with_name(f".create{HOUSEKEEPING}")):
            if path.exists():
                raise FileExistsError(url)
            partial.replace(path)
        return
    try:
        _upload(url, data, mode="create")
    except FileExistsError:
        if read_bytes(url) != bytes(data):
            raise


def remove(urls: Iterable[str]) -> None:
    """Delete files, and folders with all that they hold. What is already gone is no error."""
    # On an object store each deletion is a round trip, and a large run has many thousands of files.
    with ThreadPoolExecutor(_PARALLEL_DELETIONS) as pool:
        files = [file for found in pool.map(_files_to_remove, urls) for file in found]
        list(pool.map(_remove_one, files))


def remove_partial_files(url: str, own_folders: Iterable[str] = ()) -> None:
    """Clear what a killed job left half-written in a locked folder, and at any depth in these folders of it."""
    if root := local_path(url):
        pattern = f".*{PARTIAL}"
        for path in [*root.glob(pattern), *(path for name in own_folders for path in (root / name).rglob(pattern))]:
            path.unlink(missing_ok=True)


def file_lock(path: Path) -> FileLock:
    """A lock that the system frees if its holder dies, which filelock's fallback to a marker file is not."""
    return FileLock(path, fallback_to_soft=False)


def partial_name() -> str:
    """A new name for a file that is not to last, which readers of its folder pass over."""
    return f".{uuid.uuid4().hex}{PARTIAL}"


@contextmanager
def _partial_beside(path: Path, data: Bytes) -> Iterator[Path]:
    """The bytes in a hidden file on the same file system, which readers of the folder pass over."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(partial_name())
    try:
        partial.write_bytes(data)
        # Otherwise a power cut could keep the rename and lose the bytes.
        with partial.open("r+b") as file:
            os.fsync(file)
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _upload(url: str, data: Bytes, mode: str = "overwrite") -> None:
    store, path = filesystem(url)
    folder = path.rpartition("/")[0]
    # Object stores, which fsspec drives asynchronously, have no folders; asking for one would create a bucket.
    if not store.async_impl:
        store.makedirs(folder, exist_ok=True)
    if not url.startswith(_WRITTEN_IN_PLACE):
        store.pipe_file(path, bytes(data), mode=mode)
        return
    if mode == "create" and exists(url):
        raise FileExistsError(url)
    partial = f"{folder}/{partial_name()}"
    store.pipe_file(partial, bytes(data))
    store.mv(partial, path)


@retried
def _files_to_remove(url: str) -> list[str]:
    if local_path(url):
        return [url]
    # fsspec's recursive `rm` would read brackets and stars in a name as a pattern.
    store, path = filesystem(url)
    return [join(url, file.removeprefix(path)) for file in store.find(path)]


@retried
def _remove_one(url: str) -> None:
    store, path = filesystem(url)
    with suppress(FileNotFoundError):
        if local_path(url) and os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            store.rm_file(path)
