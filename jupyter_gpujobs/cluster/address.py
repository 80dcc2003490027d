"""At launch: checking `cluster=`, and noting how the supervisor can reach the same scheduler."""

import os
from typing import Any

from ..errors import UsageTypeError, UsageValueError
from ..extras import require
from ..store.options import Options, RunOptions, Spelling
from ..store.records import AnyDict

_TLS_FILES = ("tls_ca_file", "tls_client_cert", "tls_client_key")


def describe_cluster(options: Options, spell: Spelling) -> AnyDict:
    distributed, client = require("distributed", spell("cluster")), options.cluster
    if not isinstance(client, distributed.Client):
        raise UsageTypeError(
            f"{spell('cluster')} must be a dask.distributed.Client, not {type(client).__name__}. Pass "
            "Client(cluster), or Client(address)."
        )
    check_options(options, spell)
    if client.status != "running":
        raise UsageValueError(f"The cluster's Client is {client.status}. Connect a new one.")
    address = client.scheduler.address
    if address.startswith("inproc://"):
        raise UsageValueError(
            "This cluster lives inside the kernel (processes=False), where the sweep's supervisor "
            f"cannot reach it. Use LocalCluster(processes=True), or leave {spell('cluster')} out."
        )
    if type(client.security) is not distributed.Security:
        raise UsageValueError(
            f"This Client connects through {type(client.security).__name__}, which the sweep's "
            "supervisor cannot copy. Connect to the scheduler's own tcp:// or tls:// address."
        )
    return {"address": address, "security": _tls_settings(client.security)}


def check_options(options: RunOptions, spell: Spelling) -> None:
    if options.gpu_ids is not None:
        raise UsageValueError(
            f"{spell('gpu_ids')} cannot be used on a cluster, where each host numbers its own cards. "
            "Set CUDA_VISIBLE_DEVICES for each worker as it starts."
        )
    if options.reuse:
        raise UsageValueError(
            f"{spell('reuse')} cannot be used on a cluster. Give each job a batch of the work instead."
        )
    if options.jobs_per_gpu == "auto":
        raise UsageValueError(
            f"{spell('jobs_per_gpu', 'auto')} cannot be used on a cluster: it measures the jobs of one "
            f"host. Give a number, or {spell('gpu_memory')}."
        )


def _tls_settings(security: Any) -> AnyDict:
    """Only the client's side. Each of the files may also be given as its text."""
    names = ("require_encryption", "tls_ciphers", "tls_min_version", "tls_max_version")
    settings = {name: getattr(security, name) for name in (*names, "extra_conn_args")}
    for name in _TLS_FILES:
        if value := getattr(security, name):
            settings[name] = value if "\n" in str(value) else os.path.abspath(value)
    return settings
