"""Fetches the two public models that docs/tune.md measures: `python benchmarks/tune_models.py FOLDER`.

Needs PyTorch and transformers. Writes resnet50.onnx, minilm.onnx and minilm.npz.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, ResNetForImageClassification

SENTENCE = "The tide came in faster than the walkers had expected, and they turned back along the cliff path. "


def export_resnet(folder: Path) -> None:
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        folder / "resnet50.onnx",
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def fetch_minilm(folder: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = tokenizer([SENTENCE * 5], padding="max_length", max_length=128, return_tensors="np")
    np.savez(folder / "minilm.npz", **tokens)


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    export_resnet(destination)
    fetch_minilm(destination)
