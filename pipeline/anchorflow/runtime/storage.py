"""Read and write whole files at any fsspec URL. A file appears complete or not at all."""

import errno
import io
import os
import re
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import fsspec
from filelock import FileLock

from anchorflow.errors import InputError, RunError
from anchorflow.runtime.retries import request, retried
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.transfers import IN_FLIGHT, WAITING_TASKS, at_once, copies

if TYPE_CHECKING:
    import pyarrow as pa

R = TypeVar("R")
Bytes: TypeAlias = "bytes | memoryview | pa.Buffer"

# Files with this ending are the runtime's own, and listings leave them out.
HOUSEKEEPING = ".anchorflow"
PARTIAL = f".partial{HOUSEKEEPING}"

# Parquet's reader asks first for this much of a file's end, and then for the rest of a longer footer.
_FOOTER_BYTES = 2**16
_LONGEST_COPIED_FOOTER = 2**22
# These stores show a file while it is being written, and can rename one over another.
_WRITTEN_IN_PLACE = ("sftp://", "ssh://", "ftp://", "hdfs://")
_S3 = ("s3://", "s3a://")
_MOST_DELETED_TOGETHER = 1000
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
_GIVEN_STORES: dict[str, Any] = {}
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
    for folder, store in list(_GIVEN_STORES.items()):
        if f"{url}/".startswith(folder):
            return store, store._strip_protocol(url)
    # Other processes write here too, so a remembered listing would be out of date. With this option fsspec also
    # keeps the instance apart from the user's. SFTP remembers nothing, and would hand the option to paramiko.
    options: dict[str, Any] = {} if url.startswith(("sftp://", "ssh://")) else {"use_listings_cache": False}
    if url.startswith(_S3):
        # By default s3fs opens ten connections, and asks for each file's size so as to fetch a large one in parts.
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs") or {}
        options |= {"max_concurrency": 1, "config_kwargs": {"max_pool_connections": IN_FLIGHT + WAITING_TASKS} | own}
    try:
        store, inner_path = fsspec.url_to_fs(url, **options)
    except ImportError as error:
        extra = _EXTRAS.get(url.partition(":")[0])
        fix = f'Install the {extra} extra: pip install ".[{extra}]".' if extra else "Install its fsspec package."
        raise InputError(redact(f"Cannot open {url} ({error}). {fix}")) from None
    except ValueError as error:
        raise InputError(redact(f"Cannot open {url} ({error}). Check the scheme and the store's settings.")) from None
    return store, inner_path


def use_store(folder: str, store: Any) -> None:
    """In this process, reach a folder through a file system that a catalog has set up."""
    store.dircache.use_listings_cache = False
    _GIVEN_STORES[f"{folder.rstrip('/')}/"] = store


def on_store(url: str, call: Callable[[Any, str], R]) -> R:
    """`call(file system, path)`, with retries. A distant store's failure is a RunError, unless the file is missing."""
    if local_path(url):
        return retried(lambda url: call(*filesystem(url)))(url)
    return request(url, lambda: call(*filesystem(url)))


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
    return dict(on_store(url, lambda store, path: store.info(path)))


def exists(url: str) -> bool:
    # fsspec's own `exists` answers False when the store is down.
    try:
        info(url)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def list_names(url: str) -> list[str]:
    """The sorted names of the files and folders directly in a folder; none if there is no such folder."""
    try:
        paths = on_store(url, lambda store, root: _below(root, store.ls(root, detail=False)))
    except FileNotFoundError:
        return []
    return sorted({path.rstrip("/").rpartition("/")[2] for path in paths})


def files_under(url: str) -> list[str]:
    """Every file below a folder, as paths relative to it."""
    paths = on_store(url, lambda store, root: _below(root, store.find(root)))
    return [path for path in paths if not path.endswith("/")]


def describe_files(url: str) -> dict[str, dict[str, Any]]:
    """Like `files_under`, with each file's `info`."""

    def describe(store: Any, root: str) -> dict[str, dict[str, Any]]:
        found = store.find(root, detail=True).items()
        return {name: info for path, info in found for name in _below(root, [path]) if not name.endswith("/")}

    return on_store(url, describe)


def first_file(url: str, is_skipped: Callable[[str], bool]) -> str | None:
    """Some file below a folder, found without listing them all. Skipped names are not looked into."""

    def search(store: Any, root: str) -> str | None:
        for folder, folders, names in store.walk(root):
            folders[:] = filterfalse(is_skipped, folders)
            # A cloud's console marks a folder with an empty object, which has no name within it.
            for name in filterfalse(is_skipped, filter(None, names)):
                return f"{folder.removeprefix(root)}/{name}".lstrip("/")
        return None

    return on_store(url, search)


def open_bytes(url: str, size: int | None = None, version: str | None = None) -> IO[bytes]:
    """For reading parts of a file. Given the size and version from a listing, a footer is fetched only once."""
    import pyarrow as pa

    if path := local_path(url):
        return cast(IO[bytes], pa.OSFile(str(path)))
    size = info(url)["size"] if size is None else size
    return cast(IO[bytes], _Ranges(url, size, version) if size else io.BytesIO(read_bytes(url)))


def read_bytes(url: str, keep: bool = False) -> bytes:
    """Pass `keep` for a file whose name settles its content: a process then fetches it once in a job."""
    if keep and not local_path(url):
        return copies.fetch(url, lambda: read_bytes(url))
    return bytes(on_store(url, lambda store, path: store.cat_file(path)))


@retried
def read_buffer(url: str, keep: bool = False) -> "pa.Buffer":
    """Like `read_bytes`, but a local file is mapped into memory."""
    import pyarrow as pa

    if path := local_path(url):
        with pa.memory_map(str(path)) as file:
            return file.read_buffer()
    return pa.py_buffer(read_bytes(url, keep))


@retried
def write_bytes(url: str, data: Bytes, keep: bool = False, durable: bool = True) -> None:
    """Write or replace a file in one step, and make its folders. `keep` is as for `read_bytes`.

    A file that is checked when read, and can be made again, need not be `durable` through a power cut.
    """
    if path := local_path(url):
        with _partial_beside(path, data, durable) as partial:
            partial.replace(path)
        return
    copies.drop(url)
    _upload(url, data := bytes(data))
    if keep:
        copies.put(url, data)


def write_many(files: Mapping[str, Bytes]) -> None:
    """Write files in no fixed order, so a manifest that vouches for them must follow in a call of its own."""
    at_once(lambda url: write_bytes(url, files[url]), files)


def write_error(folder: str, error: OSError) -> Exception:
    """What a job's first write says of a folder: either it is full for now, or it was a bad choice."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunError(redact(f"Cannot write to {folder} ({error.strerror}). Free some space, and run the job again."))
    if isinstance(error, RunError):
        return InputError(redact(f"Cannot write to {folder}. {error}"))
    fix = "Choose a folder that can be written; a local one needs a file system with locks."
    return InputError(redact(f"Cannot write to {folder} ({error.strerror or error}). {fix}"))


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
        _upload(url, bytes(data), mode="create")
    except FileExistsError:
        if read_bytes(url) != bytes(data):
            raise


def remove(urls: Iterable[str]) -> None:
    """Delete files, and folders with all that they hold. What is already gone is no error."""
    # On an object store each deletion is a round trip, and a large run has many thousands of files.
    remove_files(file for found in at_once(_files_to_remove, urls) for file in found)


def remove_files(urls: Iterable[str]) -> None:
    """Like `remove`, with no request to find out whether each is a folder."""
    buckets = defaultdict(list)
    for url in urls:
        copies.drop(url)
        buckets["/".join(url.split("/")[:3]) if url.startswith(_S3) else ""].append(url)
    left = buckets.pop("", [])
    size = _MOST_DELETED_TOGETHER
    batches = [each[start : start + size] for each in buckets.values() for start in range(0, len(each), size)]
    at_once(_remove_one, [*left, *(url for failed in at_once(_remove_from_s3, batches) for url in failed)])


def remove_partial_files(url: str, own_folders: Iterable[str] = ()) -> None:
    """Clear what a killed job left half-written in a locked folder, and at any depth in these folders of it."""
    if root := local_path(url):
        pattern = f".*{PARTIAL}"
        for path in [*root.glob(pattern), *(path for name in own_folders for path in (root / name).rglob(pattern))]:
            path.unlink(missing_ok=True)


def file_lock(path: Path) -> FileLock:
    """A lock that the system frees if its holder dies, which filelock's fallback to a marker file is not."""
    # Before filelock had this keyword, it had no such fallback.
    keywords: dict[str, Any] = {"fallback_to_soft": False} if hasattr(FileLock, "fallback_to_soft") else {}
    return FileLock(path, **keywords)


def partial_name() -> str:
    """A new name for a file that is not to last, which readers of its folder pass over."""
    return f".{uuid.uuid4().hex}{PARTIAL}"


@contextmanager
def _partial_beside(path: Path, data: Bytes, durable: bool = True) -> Iterator[Path]:
    """The bytes in a hidden file on the same file system, which readers of the folder pass over."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(partial_name())
    try:
        partial.write_bytes(data)
        # Otherwise a power cut could keep the rename and lose the bytes.
        if durable:
            with partial.open("r+b") as file:
                os.fsync(file)
        yield partial
    finally:
        partial.unlink(missing_ok=True)


class _Ranges(io.RawIOBase):
    """A distant file, with one request for each read. Parquet's reader buffers for itself."""

    def __init__(self, url: str, size: int, version: str | None) -> None:
        self._url, self._size, self._position = url, size, 0
        self._key = url, size, version or uuid.uuid4()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self.read()

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""
        is_footer = stop >= self._size - _FOOTER_BYTES and stop - start <= _LONGEST_COPIED_FOOTER
        data = copies.get(self._key, slice(start, stop)) or copies.get((self._key, start, stop))
        if data is None:
            data = bytes(on_store(self._url, lambda store, path: store.cat_file(path, start=start, end=stop)))
            # A plain web server may ignore the range, and send the whole file.
            if len(data) > stop - start:
                copies.put(self._key, data)
                data = data[start:stop]
            elif is_footer:
                copies.put((self._key, start, stop), data)
        self._position += len(data)
        return data


def _below(root: str, paths: Iterable[str]) -> list[str]:
    """Listed paths relative to their folder, without the folder's own marker and the runtime's files."""
    relative = (path.removeprefix(root.rstrip("/")).lstrip("/") for path in paths)
    return [path for path in relative if path and not path.endswith(HOUSEKEEPING)]


def _upload(url: str, data: bytes, mode: str = "overwrite") -> None:
    def send(store: Any, path: str) -> None:
        folder = path.rpartition("/")[0]
        # Object stores, which fsspec drives asynchronously, have no folders; asking for one would create a bucket.
        if not store.async_impl:
            store.makedirs(folder, exist_ok=True)
        if not url.startswith(_WRITTEN_IN_PLACE):
            store.pipe_file(path, data, mode=mode)
            return
        if mode == "create" and exists(url):
            raise FileExistsError(url)
        partial = f"{folder}/{partial_name()}"
        store.pipe_file(partial, data)
        store.mv(partial, path)

    on_store(url, send)


def _files_to_remove(url: str) -> list[str]:
    if local_path(url):
        return [url]
    # fsspec's recursive `rm` would read brackets and stars in a name as a pattern.
    return on_store(url, lambda store, path: [join(url, file.removeprefix(path)) for file in store.find(path)])


def _remove_from_s3(urls: Sequence[str]) -> Sequence[str]:
    """Delete files of one bucket in one request, and return those that need one of their own.

    Some stores that speak S3 lack this request. s3fs's own `rm` reads names as patterns, and hides failures.
    """
    by_key = {url.split("/", 3)[3]: url for url in urls}

    def delete(store: Any, path: str) -> list[str]:
        wanted = {"Objects": [{"Key": key} for key in by_key], "Quiet": True}
        reply = store.call_s3("delete_objects", Bucket=path.partition("/")[0], Delete=wanted)
        return [by_key[error["Key"]] for error in reply.get("Errors", ())]

    with suppress(RunError, FileNotFoundError):
        return on_store(urls[0], delete) if len(urls) > 1 else urls
    return urls


def _remove_one(url: str) -> None:
    path = local_path(url)
    with suppress(FileNotFoundError):
        if path and path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            on_store(url, lambda store, path: store.rm_file(path))
