"""How often `weaklink compare` names a planted fault first, and whether it blames a sound twin.

    python benchmarks/planted_faults.py DATA --seeds 0 1 2

DATA is the tests' folder of real data. tests/faults.py plants the faults, and makes the twins.
"""

import argparse
import logging
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import weaklink
from common import ROOT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(ROOT / "tests"))
import faults

LEAST_SHARE_FOUND = 0.9


class Examiner:
    """Compares pairs of files, and keeps those of each mistake in a folder of their own."""

    def __init__(self, client: weaklink.Client, folder: Path) -> None:
        self.client = client
        self.folder = folder

    def is_right(self, name: str, network: faults.Network, pair: faults.Pair) -> bool:
        comparison = faults.compared(self.client, network, pair, self.folder / name)
        causes = [f"{cause.tensor} ({cause.kind})" for cause in comparison.causes]
        if pair.places:
            is_right = bool(causes) and comparison.causes[0].tensor in pair.places
        else:
            is_right = not causes and comparison.verdict != "worse"
        print(f"{'right' if is_right else 'WRONG'}: {name}, where {pair.story}")
        print(f"    {comparison.verdict}, with the causes {causes}", flush=True)
        if is_right:
            shutil.rmtree(self.folder / name)
        return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--keep", type=Path, help="a folder for the files of each mistake")
    options = parser.parse_args()
    # ONNX Runtime's quantizer gives the same advice for every file.
    logging.disable(logging.WARNING)

    by_kind = defaultdict(list)
    twins = []
    with weaklink.connect(device="cpu") as client, tempfile.TemporaryDirectory() as scratch:
        examiner = Examiner(client, options.keep or Path(scratch))
        for seed in options.seeds:
            for fault in faults.faults(seed):
                network = faults.real_network(options.data, fault.network)
                is_right = examiner.is_right(str(fault), network, fault.planted(network))
                by_kind[fault.kind.__name__].append(is_right)
        for name in faults.NETWORKS:
            network = faults.real_network(options.data, name)
            for form in faults.TWIN_FORMS:
                if pair := faults.twin(network, form):
                    twins.append(examiner.is_right(f"{name}-{form}", network, pair))

    print("\n| Files | Cases | Right |\n|---|---|---|")
    for kind, outcomes in {**by_kind, "sound twins": twins}.items():
        print(f"| {kind} | {len(outcomes)} | {sum(outcomes)} |")
    planted = [outcome for outcomes in by_kind.values() for outcome in outcomes]
    sys.exit(sum(planted) < LEAST_SHARE_FOUND * len(planted) or not all(twins))


if __name__ == "__main__":
    main()
