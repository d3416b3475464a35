"""How often a screen's true recall is below the bound that it states, on a small model of each task.

Each model is swept once. Each run then replays that sweep through the real screen, on images and
with a seed of its own. A sound screen misses far fewer flips than its bound allows, so the runs are
repeated with some pairs hidden: they look quite safe, and only the random sample can find their flips.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import weaklink
from common import ROOT
from weaklink.inputs import as_inputs

sys.path.append(str(ROOT / "tests"))
import wide_models
from screen_replay import StoredSweep

SWEPT_IMAGES = 300
SCREENED_IMAGES = 150
HEADERS = ["Task", "Hidden", "Flips", "Pairs run", "Recall", "Lowest", "Bound", "Below the bound"]


def row_of_runs(stored: StoredSweep, hidden_share: float, runs: int) -> list[str]:
    results = []
    for seed in range(runs):
        rows = np.random.default_rng(seed).permutation(SWEPT_IMAGES)[:SCREENED_IMAGES]
        coverage = stored.screen(rows, seed, hidden_share)
        exact = stored.flips(rows)
        results.append((exact, coverage.share_run, coverage.flips / exact, coverage.recall_bound))
    flips, shares, recalls, bounds = np.transpose(results)
    return [
        f"{hidden_share:.0%}",
        f"{flips.mean():,.0f}",
        f"{shares.mean():.0%}",
        f"{recalls.mean():.1%}",
        f"{recalls.min():.1%}",
        f"{bounds.mean():.1%}",
        f"{np.sum(recalls < bounds)} of {runs}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=wide_models.TASKS)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--hidden", type=float, nargs="*", default=[0, 0.04], metavar="SHARE")
    options = parser.parse_args()
    inputs = as_inputs(wide_models.images(SWEPT_IMAGES))
    print("| " + " | ".join(HEADERS) + " |\n" + "|---" * len(HEADERS) + "|")
    with weaklink.connect(device="cpu") as client, tempfile.TemporaryDirectory() as folder:
        for task in options.tasks:
            stored = StoredSweep(wide_models.upload(client, Path(folder), task), inputs)
            for share in options.hidden:
                cells = [task, *row_of_runs(stored, share, options.runs)]
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
