"""Export a pretrained timm classifier to ONNX. Needs the `recipes` extra.

python models/export_timm.py resnet18.a1_in1k resnet18.onnx
"""

import argparse
from pathlib import Path

import timm
import torch


def export(name: str, path: Path, *, pretrained: bool = True, dynamo: bool = False) -> None:
    torch.manual_seed(0)
    model = timm.create_model(name, pretrained=pretrained).eval()
    example = (torch.zeros(2, *model.pretrained_cfg["input_size"]),)
    if dynamo:
        shapes = ({0: torch.export.Dim("batch")},)
        torch.onnx.export(model, example, path, dynamo=True, dynamic_shapes=shapes)
    else:
        torch.onnx.export(
            model, example, path, dynamo=False, opset_version=17,
            input_names=["image"], output_names=["scores"],
            dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        )  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a timm model name")
    parser.add_argument("output", type=Path)
    parser.add_argument("--untrained", action="store_true", help="random weights, no download")
    parser.add_argument("--dynamo", action="store_true", help="use the torch.export exporter")
    options = parser.parse_args()
    export(options.name, options.output, pretrained=not options.untrained, dynamo=options.dynamo)


if __name__ == "__main__":
    main()
