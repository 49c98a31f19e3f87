"""From a scheduler's address or a cluster file to a Dask client."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import yaml
from distributed import Client, LocalCluster
from pydantic import Field, ValidationError

from anchorflow.errors import InputError, RunError
from anchorflow.options import Options
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.storage import read_bytes

_SCHEMES = ("tcp://", "tls://", "ws://", "wss://", "ucx://", "ucxx://")
_LOOPBACK = "127.0.0.1"


class ClusterFile(Options):
    """Names a class to import and call, so it must be trusted like code."""

    version: int = 1  # dask-ctl's files have this key.
    module: str
    class_name: str = Field(alias="class")
    args: list[Any] = Field(default_factory=list)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    scale: int | None = Field(default=None, ge=1)
    adapt: dict[str, Any] | None = None
    config: dict[str, Any] = Field(default_factory=dict)


@contextmanager
def connect(cluster: str, timeout: float) -> Iterator[Client]:
    """A cluster that this starts is closed afterwards; one that it joins is left running."""
    file = _file_for_address(cluster) if _is_address(cluster) else read_cluster_file(cluster)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(dict(_dotted(file.config))))
        try:
            client = _start(file, timeout, stack)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            fix = "Check its module, class and kwargs, and that the module is installed."
            raise InputError(redact(f"Cannot use the cluster {cluster} ({error}). {fix}")) from None
        except (OSError, RuntimeError) as error:
            fix = "Check that it is running and can be reached, or raise --cluster-timeout."
            raise RunError(redact(f"Cannot connect to the cluster {cluster} ({error}). {fix}")) from None
        yield client


def read_cluster_file(url: str) -> ClusterFile:
    # The parsers' own messages quote the file, which may hold secrets.
    try:
        return ClusterFile.model_validate(dask.config.expand_environment_variables(yaml.safe_load(read_bytes(url))))
    except OSError:
        cause = "cannot be read. Give a YAML file, or an address such as tcp://host:8786"
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"is not valid YAML near line {mark.line + 1 if mark else 1}"
    except ValidationError as error:
        fault = error.errors()[-1]
        keys = ", ".join(field.alias or name for name, field in ClusterFile.model_fields.items())
        cause = f"is wrong at {fault['loc'][0] if fault['loc'] else 'the top'}: {fault['msg']}. Its keys are {keys}"
    raise InputError(f"The cluster file {redact(url)} {cause}.")


def on_loopback(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """LocalCluster's keywords, with loopback wherever the file is silent: Dask's dashboard would listen everywhere."""
    defaults: dict[str, Any] = {"dashboard_address": f"{_LOOPBACK}:0"}
    if "dashboard_address" not in kwargs:
        defaults["scheduler_kwargs"] = {"dashboard": False}
    if not {"host", "ip", "interface"} & kwargs.keys():
        defaults["host"] = _LOOPBACK
    # Without processes Dask would pick its in-process transport, whose HTTP servers listen on the outward address.
    if kwargs.get("processes") is False and "://" not in kwargs.get("host", ""):
        is_secure = kwargs.get("security") or dask.config.get("distributed.comm.require-encryption")
        defaults["protocol"] = "tls" if is_secure else "tcp"
    return defaults | dict(kwargs)


def _is_address(cluster: str) -> bool:
    return cluster.startswith(_SCHEMES) or cluster.rpartition(":")[2].isdigit()


def _file_for_address(address: str) -> ClusterFile:
    return ClusterFile.model_validate({"module": "distributed", "class": "Client", "kwargs": {"address": address}})


def _start(file: ClusterFile, timeout: float, stack: ExitStack) -> Client:
    kind = getattr(importlib.import_module(file.module), file.class_name)
    if kind is Client:
        if not file.args and not {"address", "scheduler_file"} & file.kwargs.keys():
            raise ValueError("a Client needs an address or a scheduler_file")
        return stack.enter_context(Client(*file.args, **{"timeout": timeout, **file.kwargs}))
    kwargs = on_loopback(file.kwargs) if isinstance(kind, type) and issubclass(kind, LocalCluster) else file.kwargs
    cluster = stack.enter_context(kind(*file.args, **kwargs))
    if file.scale is not None:
        cluster.scale(file.scale)
    if file.adapt is not None:
        # The checks before the first task need a worker, and Dask would start none until there is a task.
        cluster.adapt(**{"minimum": 1, **file.adapt})
    return stack.enter_context(cluster.get_client())


def _dotted(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as dotted keys, so that each replaces one value and not its whole section."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
