"""The Hub's client uploads from native code, and needs more of an answer than "OK".

It stores each download under a hash of its contents, so one that is finished is kept.
"""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Iterator
from typing import Any

from .. import worker
from ..contain.effects.requests import is_allowed, report
from ..patching import Around, wrap
from . import Adapter

_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_folder")
_OTHER_CHANGES = (
    "preupload_lfs_files",
    "upload_large_folder",
    "create_branch",
    "create_tag",
    "batch_bucket_files",
    "sync_bucket",
)


def adapt(adapter: Adapter) -> None:
    #: For each file of a snapshot, the blob that the client itself has just put behind it.
    blobs: dict[str, str] = {}

    def link(original: Around, blob: Any, pointer: Any, *args: Any, **kwargs: Any) -> None:
        original(blob, pointer, *args, **kwargs)
        blobs[os.fspath(pointer)] = os.path.abspath(blob)

    def download(original: Around, **options: Any) -> Any:
        pointer = original(**options)
        if isinstance(pointer, str) and (blob := blobs.pop(pointer, None)):
            repository = os.path.dirname(os.path.dirname(blob))
            # Without links the blob has become the snapshot's file.
            files = [blob, os.path.abspath(pointer), *_references(repository, pointer)]
            worker.keep_download([*filter(os.path.exists, files)])
        return pointer

    adapter.wrap("huggingface_hub.file_download", "_create_symlink", link)
    adapter.wrap("huggingface_hub.file_download", "_hf_hub_download_to_cache_dir", download)
    adapter.replace("huggingface_hub.hf_api", "HfApi", _read_only)
    # A model card is checked by a POST before it is pushed.
    adapter.wrap("huggingface_hub.repocard", "RepoCard.validate", lambda *_args, **_kwargs: None)


def _references(repository: str, pointer: str) -> Iterator[str]:
    """The files by which a branch's name leads to the snapshot that holds `pointer`."""
    for folder, _, names in os.walk(os.path.join(repository, "refs")):
        for path in (os.path.join(folder, name) for name in names):
            with open(path) as reference:
                if f"/snapshots/{reference.read()}/" in pointer:
                    yield path


def _read_only(api_class: type) -> type:
    from huggingface_hub import hf_api

    for name in ("create_repo", *_COMMITS, *_OTHER_CHANGES):
        if hasattr(api_class, name):
            wrap(api_class, name, functools.partial(_pretend, name))
            # The module's own functions are methods that were bound before this.
            if isinstance(getattr(hf_api, name, None), types.MethodType):
                setattr(hf_api, name, getattr(hf_api.api, name))
    return api_class


def _pretend(name: str, original: Around, api: Any, *args: Any, **kwargs: Any) -> Any:
    from concurrent.futures import Future
    from urllib.parse import urlsplit

    from huggingface_hub import hf_api

    address = urlsplit(api.endpoint)
    if is_allowed(address.hostname or "", address.port):
        return original(api, *args, **kwargs)
    report(f"{name} on the Hugging Face Hub")
    repository = kwargs.get("repo_id") or (args[0] if name == "create_repo" else "trial")
    url = f"https://huggingface.co/{repository if '/' in repository else f'trial/{repository}'}"
    result: Any = None
    if name == "create_repo":
        result = hf_api.RepoUrl(url)
    elif name in _COMMITS:
        result = hf_api.CommitInfo(
            commit_url=f"{url}/commit/0", commit_message="", commit_description="", oid="0"
        )
    if not kwargs.get("run_as_future"):
        return result
    future: Future[Any] = Future()
    future.set_result(result)
    return future
