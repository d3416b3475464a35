"""Bring the records of earlier versions up to date as they are read.

No other module knows of an old format.
"""

import re
from typing import Any

from weaklink.records.identity import NOT_RECORDED

Json = dict[str, Any]

# The fields of a spec that an old record's `preprocessing` held, each with its line of the `reading`.
PREPROCESSING_PARTS = {
    "scaling": ("scaling", ("name", "scale", "mean", "std", "per_image")),
    "bit_depth": ("scaling", ("white",)),
    "channel_order": ("channel_order", ("channel_order",)),
    "fit": (
        "geometry",
        (
            "size",
            "resize",
            "crop_rounds_down",
            "pad",
            "pad_value",
            "pad_in_corner",
            "pad_after_scaling",
        ),
    ),
    "interpolation": ("geometry", ("interpolation", "sampling")),
}
# An old record says only in words how each part of its reading is known.
SOURCES_BY_WORDS = (
    ("^assumed", "assumed"),
    ("^your options|your config", "option"),
    ("^the habit of|^the default with", "habit"),
    ("^the images have the model's|^as stored|^by their indices", "moot"),
    ("^the model|inside the model|^the description of", "file"),
)
TIED_WITH = re.compile(r"cannot tell it from (.*?)(?:, and |$)")


def upgraded(name: str, contents: Json) -> Json:
    """Brings the contents of the JSON file of this name up to date. Any version may have written it."""
    if "spec" in contents or name not in UPGRADES:
        return contents
    UPGRADES[name](contents)
    return contents


def _audit(summary: Json) -> None:
    settings = summary["settings"]
    identity = summary["identity"] | {"input_shape": settings["input_shape"]}
    summary["spec"] = _spec(
        summary, identity, summary.get("task", "classify"), settings.get("task", {})
    )


def _concepts(summary: Json) -> None:
    task = "segment" if summary["segmentation"] else "classify"
    summary["spec"] = _spec(summary, summary["settings"], task, {})


def _contrast(summary: Json) -> None:
    _not_recorded(summary["settings"], "decision")
    summary["spec"] = _spec(summary, summary["settings"], "classify", {})


def _explanations(summary: Json) -> None:
    _not_recorded(summary["settings"], "seed", "fills")
    summary["spec"] = _spec(summary, summary["settings"], summary["task"], {})


def _repair(summary: Json) -> None:
    settings = summary["settings"]
    budget = summary["max_accuracy_loss"]
    settings["max_accuracy_loss"] = NOT_RECORDED if budget is None else budget
    _not_recorded(settings, "decision", "seed", "layers", "suppress", "time_budget")
    summary["spec"] = _spec(summary, settings, "classify", {})


def _uncertainty(summary: Json) -> None:
    # Format 1 does not say which images it saw. These values equal no run's, so none replaces it.
    _fill_in(summary, output="", images="", preprocessing=None)
    _not_recorded(summary, "decision")
    summary["spec"] = _spec(summary, summary, None, {})


def _drawings(summary: Json) -> None:
    identity = {"model": summary["model"], "output": "", "preprocessing": None}
    summary["spec"] = _spec({"classes": []}, identity, None, {})


UPGRADES = {
    "audit.json": _audit,
    "concepts.json": _concepts,
    "contrast.json": _contrast,
    "explain.json": _explanations,
    "repair.json": _repair,
    "uncertainty.json": _uncertainty,
    "visualize.json": _drawings,
}


def _fill_in(contents: Json, **missing: object) -> None:
    for key, value in missing.items():
        contents.setdefault(key, value)


def _not_recorded(identity: Json, *keys: str) -> None:
    _fill_in(identity, **dict.fromkeys(keys, NOT_RECORDED))


def _spec(summary: Json, identity: Json, task: str | None, stated: Json) -> Json:
    """`stated` has what the user said about the task."""
    reading = summary.get("reading") or {}

    def setting(line: str, value: object) -> Json:
        reason = (reading.get(line) or {}).get("source", "")
        sources = (source for words, source in SOURCES_BY_WORDS if re.search(words, reason))
        tied = TIED_WITH.search(reason)
        rivals = tied[1].split(" or ") if tied else []
        return {
            "value": value,
            "source": next(sources, "evidence"),
            "reason": reason,
            "rivals": rivals,
        }

    def output(given: object, found: object) -> Json:
        if given is None:
            return {"value": found, "source": "file", "reason": "the model's outputs"}
        return {"value": given, "source": "option", "reason": "your options"}

    # Such a record does not say whether the scores were named. Naming a classifier's does no harm.
    scores = identity["output"]
    spec = {
        "model": identity["model"],
        "scores": output(scores if task == "classify" else None, scores),
        "task": output(stated.get("task"), task),
        "classes": setting("classes", summary["classes"]),
        "input_shape": setting("size", identity.get("input_shape", ())),
    }
    for name in ("threshold", "candidate_threshold"):
        spec[name] = output(stated.get(name), summary.get(name, 0))
    for name in ("objectness", "background", "map_scores"):
        spec[name] = output(stated.get(name), None)
    preprocessing = identity["preprocessing"]
    for name, (line, fields) in PREPROCESSING_PARTS.items():
        part = preprocessing and {key: preprocessing[key] for key in fields if key in preprocessing}
        spec[name] = setting(line, part)
    return spec
