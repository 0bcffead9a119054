"""`roadfed predict`: answers for a user's own inputs, from a run folder's model or from a live RSU."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy
import torch

from cloud.node import MODEL_FILE
from learning import evaluation
from learning.anatomy import examine
from learning.arrays import Array
from learning.cores import single_threaded_torch
from learning.data import read_inputs
from learning.documents import parse_toml
from learning.errors import InputError
from learning.files import MAX_ARRAY_BYTES, read_bytes, reported
from learning.given import PREFIX, Given
from learning.models import build_model
from learning.records import Records
from learning.serial import with_weights
from learning.tabular.recipe import Questions, Recipe
from learning.text import read_text
from roadfed import stored
from roadfed.asking import LIVE_FILE, Service
from roadfed.folder import RECIPE_FILE


@reported()
def predict(
    folder: str | os.PathLike[str],
    inputs: str | os.PathLike[str],
    rsu: str | None = None,
    broker: str | None = None,
    model: object = None,
) -> pd.DataFrame:
    """A row for each answer. With `rsu`, that RSU of the live run in `folder` gives them.

    `model` is for a run whose model was a Python object: pass it again.
    """
    folder, inputs = Path(folder).expanduser(), Path(inputs).expanduser()
    if broker and not rsu:
        raise InputError("--broker is for asking a live RSU. Name one with --rsu.")
    if rsu or (folder / LIVE_FILE).exists():
        service = Service.of(folder)
        folder, shape, count = Path(service.folder), tuple(service.input_shape), service.outputs
    else:
        summary = stored.finished_summary(folder)
        if not (summary["input_shape"] and summary["outputs"]):
            raise InputError(f'{folder} has no model: its run had training.algorithm = "none".')
        shape, count = tuple(summary["input_shape"]), summary["outputs"]
    questions = _from_table(folder, inputs) if (folder / RECIPE_FILE).exists() else None
    x = questions.x if questions else read_inputs(inputs, shape)
    if rsu:
        # On a thread of its own, so that the caller may be in an event loop.
        with ThreadPoolExecutor(1) as thread:
            outputs, _ = thread.submit(asyncio.run, service.ask(rsu, x, broker)).result()
    else:
        outputs = _from_model(folder, x, count, model)
    if not (is_sound := np.isfinite(outputs).all(axis=1)).all():
        raise InputError(
            f"The model of {folder} gives NaN or infinity for record {is_sound.argmin()} of {inputs}. "
            "Its training diverged, or the record is far from any that it learnt from."
        )
    if questions:
        return questions.answers(outputs)
    best = torch.tensor(outputs).softmax(1).max(1)
    return pd.DataFrame({"record": range(len(x)), "prediction": best.indices, "probability": best.values})


def _from_table(folder: Path, inputs: Path) -> Questions:
    text = read_text(folder / RECIPE_FILE)
    try:
        recipe = Recipe.parse(text)
    except InputError as error:
        raise InputError(f"{folder / RECIPE_FILE}: {error}") from error
    return recipe.questions(inputs)


def _from_model(folder: Path, x: Array, outputs: int, given: object) -> Array:
    scenario = folder / "scenario.toml"
    if not (
        name := stored.by_dotted_key(parse_toml(read_text(scenario), scenario), scenario).get("model.name")
    ):
        raise stored.damaged(scenario, "model.name is missing")
    if name.startswith(PREFIX) and given is None:
        raise InputError(f"The model of {folder} was the Python object {name}. Pass it to predict as model=.")
    if ".py:" in name:
        name = str(folder / name)  # As in any scenario file, a relative path starts beside it.
    name = name if given is None else Given.of(given)
    blank = build_model(name, x.shape[1:], outputs)
    weights = read_bytes(folder / MODEL_FILE, MAX_ARRAY_BYTES)
    try:
        with_weights(blank, arrays := safetensors.numpy.load(weights))
    except (safetensors.SafetensorError, RuntimeError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MODEL_FILE} is damaged, or {name} has changed since the run.") from error
    with single_threaded_torch():
        return evaluation.outputs(
            blank, examine(blank, x.shape[1:]), arrays, Records(x, np.zeros(len(x), int))
        )
