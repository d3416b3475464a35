"""Bring the records of earlier versions up to date as they are read.

No other module knows of an old format.
"""

import re
from typing import Any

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
    """Takes the contents of the JSON file of this name, as any version wrote it."""
    if name == "audit.json" and "spec" not in contents:
        contents["spec"] = _audit_spec(contents)
    if name == "concepts.json" and "spec" not in contents:
        task = "segment" if contents["segmentation"] else "classify"
        contents["spec"] = _spec(contents, contents["settings"], task, {})
    return contents


def _audit_spec(summary: Json) -> Json:
    settings = summary["settings"]
    identity = summary["identity"] | {"input_shape": settings["input_shape"]}
    return _spec(summary, identity, summary.get("task", "classify"), settings.get("task", {}))


def _spec(summary: Json, identity: Json, task: str, stated: Json) -> Json:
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
        "input_shape": setting("size", identity["input_shape"]),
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
