"""Keeps trials out of the user's experiment trackers, whatever arguments the script gives them."""

from __future__ import annotations

import os
from typing import Any

from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    folder = adapter.surroundings.folder
    os.environ.update(
        WANDB_MODE="disabled",
        SWANLAB_MODE="disabled",
        NEPTUNE_MODE="debug",
        COMET_MODE="offline",
        COMET_START_ONLINE="0",
        COMET_AUTO_LOG_DISABLE="1",
        COMET_DISABLE_AUTO_LOGGING="1",
        COMET_OFFLINE_DIRECTORY=folder,
        CLEARML_OFFLINE_MODE="1",
        TRACKIO_DIR=os.path.join(folder, "trackio"),
        DISABLE_MLFLOW_INTEGRATION="TRUE",
        MLFLOW_TRACKING_URI=f"file://{folder}/mlruns",
        MLFLOW_ALLOW_FILE_STORE="true",
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    adapter.wrap("wandb", "init", _overruling(mode="disabled"))
    adapter.wrap("wandb", "login", lambda *_args, **_kwargs: True)
    adapter.wrap("swanlab", "init", _overruling(mode="disabled"))
    adapter.wrap("neptune", "Run.__init__", _overruling(mode="debug"))
    adapter.wrap("comet_ml", "start", _overruling(online=False))
    adapter.wrap("comet_ml", "Experiment.__init__", _overruling(disabled=True))
    adapter.wrap("trackio", "init", _without("space_id", "dataset_id", "server_url"))
    adapter.wrap("dagshub", "init", lambda *_args, **_kwargs: None)

    def local_store(original: Around, *_args: Any, **_kwargs: Any) -> Any:
        return original(f"file://{folder}/mlruns")

    # Every MLflow client, Lightning's too, gets its stores from these.
    adapter.wrap("mlflow.tracking._tracking_service.utils", "_get_store", local_store)
    adapter.wrap("mlflow.tracking._model_registry.utils", "_get_store", local_store)
    adapter.wrap("mlflow", "set_tracking_uri", lambda *_args, **_kwargs: None)


def _overruling(**settings: object) -> Around:
    return lambda original, *args, **kwargs: original(*args, **{**kwargs, **settings})


def _without(*names: str) -> Around:
    return lambda original, *args, **kwargs: original(
        *args, **{name: value for name, value in kwargs.items() if name not in names}
    )
