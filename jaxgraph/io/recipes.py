"""Reads a study's configuration from its attributes, to compare it or to run it again."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgraph.core.validation import raise_value_error
from jaxgraph.io.provenance import deserialize_component

if TYPE_CHECKING:
    import xarray as xr

_JSON_ATTRIBUTES = "model", "trackers", "over", "metrics", "options"
_SCALAR_ATTRIBUTES = "target", "burn_in", "steps", "every", "precision", "streams"


def recipe(study: xr.Dataset, **parts: Any) -> dict[str, Any]:
    """Return the arguments with which `sweep(**recipe(study))` reproduces a study.

    Args:
        study: A dataset from `sweep`, `load` or `merge`.
        **parts: Arguments of `sweep` that replace the stored ones. A user's functions and classes
            and a recorded network are not stored, so pass the `source`, `tracker` or `metrics`
            that contains one. For a merged study, pass `seed`.

    Returns:
        Keyword arguments for `sweep`, with the lengths and replica counts that the study used.

    Raises:
        ValueError: If an argument is neither stored in `study` nor passed in `parts`.
    """
    config = get_study_config("study", study)
    if "seed" not in study.attrs and "seed" not in parts:
        raise_value_error("study", study.seeds, "is merged from these seeds: pass one as `seed`")
    arguments = {name: study.attrs[name] for name in ("target", "burn_in", "steps", "every")}
    arguments |= {"replicas": study.replicas, "seed": study.attrs.get("seed")}
    arguments = {name: np.asarray(x).item() for name, x in arguments.items()} | config["options"]
    if "replica_count" in study and "over" not in parts:
        arguments["replicas"] = study.replica_count.values.tolist()
    keys = {"source": "model", "tracker": "trackers", "metrics": "metrics", "over": "over"}
    for name, key in keys.items():
        deserialize = _deserialize_over if name == "over" else deserialize_component
        try:
            arguments[name] = parts[name] if name in parts else deserialize(config[key])
        except LookupError as error:
            problem = f"of its {name} is not stored: call `recipe(study, {name}=...)`"
            raise_value_error("study", error.args[0], problem)
    return arguments | parts


def _deserialize_over(axes: list[dict[str, list[Any]]]) -> dict[Any, Any]:
    """Return the argument `over`, from each axis's values by name."""
    return {
        tuple(axis): tuple([*map(deserialize_component, values)] for values in axis.values())
        for axis in axes
    }


def get_study_config(name: str, study: Any) -> dict[str, Any]:
    """Return the attributes that define what `study` estimates. Errors call it `name`."""
    attrs = getattr(study, "attrs", {})
    if not all(key in attrs for key in ("format", *_JSON_ATTRIBUTES, *_SCALAR_ATTRIBUTES)):
        problem = "lacks a sweep's attributes: pass a dataset as `sweep` returned it"
        raise_value_error(name, study, problem)
    parsed = {key: json.loads(attrs.get(key, "{}")) for key in (*_JSON_ATTRIBUTES, "code")}
    return parsed | {key: np.asarray(attrs[key]).item() for key in _SCALAR_ATTRIBUTES}


def find_first_difference(expected: Any, actual: Any, path: str = "") -> str:
    """Compare two JSON values. Return "<path> is <actual>, not <expected>", or "" if equal."""
    if json.dumps(expected) == json.dumps(actual):
        return ""
    child_paths: Mapping[Any, str] = {}
    if isinstance(expected, dict) and isinstance(actual, dict):
        if list(expected) == list(actual):
            child_paths = {key: f"{path}.{key}".lstrip(".") for key in expected}
        else:
            expected, actual = (x.get("type", list(x)) for x in (expected, actual))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        child_paths = {i: f"{path}[{i}]" for i in range(len(expected))}
    for key, child_path in child_paths.items():
        if difference := find_first_difference(expected[key], actual[key], child_path):
            return difference
    return f"{path} is {reprlib.repr(actual)}, not {reprlib.repr(expected)}"
