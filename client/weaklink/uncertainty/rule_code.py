"""Write the Python by which the user's own program applies a threshold."""

import math
import re
from collections.abc import Sequence

from weaklink.layers import Layer
from weaklink.remote.info import ModelInfo
from weaklink.uncertainty.options import UncertaintyOptions
from weaklink.uncertainty.record import Trust
from weaklink.uncertainty.scores import SCORES, ScoreName


def rule_code(
    trust: Trust, info: ModelInfo, options: UncertaintyOptions, layers: Sequence[Layer]
) -> str:
    """Write the lines that set `pass_on` for one image, or nothing if no image is to be passed on."""
    threshold = trust.rule and trust.rule.threshold
    if not threshold or trust.keeps_all(threshold):
        return ""
    score = SCORES[trust.score]
    lines = _one_pass_code(trust.score, info) if score.code else _dropout_code(options, layers)
    comparison = "<" if score.sign > 0 else ">"
    return "\n".join([*lines, f"pass_on = score {comparison} {threshold.value!r}"])


def _dropout_code(options: UncertaintyOptions, layers: Sequence[Layer]) -> list[str]:
    """Write the call that drops the very channels which the threshold was set with."""
    same = options.model_dump(include={"passes", "rate", "seed"})
    same["layers"] = [layer.tensor for layer in layers]
    return [
        "# client: weaklink.connect(). Add the options that give this run's preprocessing.",
        f"same = {same!r}",
        "result = client.uncertainty(model, [image], **same)",
        'score = result.images["uncertainty"][0].as_py()',
    ]


def _one_pass_code(name: ScoreName, info: ModelInfo) -> list[str]:
    """Write the lines of Python that turn the model's `output` for one image into its `score`."""
    is_output = any(output.name == info.output for output in info.outputs)
    source = f"output {info.output!r}" if is_output else f"inner tensor {info.output!r}"
    lines = [
        f"# output: the model's {source}, for one image",
        "s = np.ravel(output).astype(float)",
        *_two_classes_code(info),
    ]
    if info.probabilities:
        lines.append("p = s  # probabilities already: no softmax")
    else:
        lines.append("p = np.exp(s - s.max()) / np.exp(s - s.max()).sum()")
    return [*lines, f"score = {SCORES[name].code}"]


def _two_classes_code(info: ModelInfo) -> list[str]:
    """Write the step that gives each class a score, of which the highest wins, if the model does not."""
    # The service gives a model's own rule only in words, which end with its threshold if it has one.
    if cut := re.search(r"(?:above|below) (\S+)$", info.decision_rule):
        if info.probabilities:
            odds = f"s = np.append((1 - s) * {cut[1]}, s * (1 - {cut[1]}))"
            return [odds, "s = s / s.sum()"]
        return [f"s = np.append({cut[1]}, s)"]
    if info.decision_rule:
        return ["s = -s  # the lowest score wins"]
    widths = [math.prod(output.shape) for output in info.outputs if output.name == info.output]
    if info.classes > 2 or widths == [2]:
        return []
    other_class = "1 - s" if info.probabilities else "0"
    return [f"s = np.append({other_class}, s) if s.size == 1 else s"]
