"""Compares Braid with ONNX Runtime on pretrained models from Hugging Face, with real inputs.

Needs torch, onnxscript, timm and transformers. Each language model runs at two lengths in one
process.
"""

import shutil
import sys
from pathlib import Path

import timm
import transformers
from checking import check, make_parser, write_runtime_answers
from exporting import EXPORTERS, export
from huggingface_hub import hf_hub_download
from PIL import Image

TOLERANCE = 1e-4
TEXTS = [
    ["A plan is checked before it runs.", "Streams wait on events."],
    [
        "The river had frozen over by December, and the ferry did not cross again until spring.",
        "Nobody minded much.",
        "Bread, letters and the doctor all came over the ice on a sledge.",
    ],
]


def sentence_encoder(root: Path) -> list[Path]:
    name = "Xenova/all-MiniLM-L6-v2"
    folder = root / "all-MiniLM-L6-v2"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to(hf_hub_download(name, "onnx/model.onnx"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    feeds = [
        dict(tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="np"))
        for texts in TEXTS
    ]
    write_runtime_answers(folder, feeds)
    return [folder]


def language_model(root: Path) -> list[Path]:
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    feeds = [dict(tokenizer(texts[0], return_tensors="pt")) for texts in TEXTS]
    for exporter in EXPORTERS:
        export(root / f"distilgpt2-{exporter}", model, feeds, exporter)
    return sorted(root.glob("distilgpt2-*"))


def image_classifier(root: Path, photo: Path) -> list[Path]:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    feed = {"image": transform(Image.open(photo).convert("RGB")).unsqueeze(0)}
    for exporter in EXPORTERS:
        export(root / f"resnet18-{exporter}", model, [feed], exporter)
    return sorted(root.glob("resnet18-*"))


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("photo", type=Path, help="any photograph, for ResNet-18")
    args = parser.parse_args()

    root = args.work / "pretrained"
    shutil.rmtree(root, ignore_errors=True)
    folders = sentence_encoder(root) + language_model(root) + image_classifier(root, args.photo)
    verdicts = check(args, folders, "--tolerance", str(TOLERANCE))
    for verdict in verdicts:
        print(verdict)
    return 0 if all(verdict.status == "PASS" for verdict in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
