"""Exports architectures with random weights, and compares Braid with ONNX Runtime on them.

Needs torch, onnxscript, and the library of each architecture. Models from transformers are cut down
to two narrow layers, and those that read text run at two shapes.
"""

import shutil
import sys

import torch
from checking import check, make_parser
from exporting import EXPORTERS, Feed, export

TOLERANCE = 1e-3
SIDE = 224

# Each configuration takes those that it has.
SMALL = {
    **dict.fromkeys(["num_hidden_layers", "encoder_layers", "decoder_layers"], 2),
    **dict.fromkeys(
        ["num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"], 4
    ),
    **dict.fromkeys(["intermediate_size", "encoder_ffn_dim", "decoder_ffn_dim", "d_ff"], 128),
    "num_decoder_layers": 2,
    "num_key_value_heads": 2,
    "hidden_size": 64,
    "head_dim": 16,
    "use_cache": False,
}


def image_model(model: torch.nn.Module) -> tuple[torch.nn.Module, list[Feed]]:
    """Without real batch-norm statistics, a deep model hardly depends on its input."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, SIDE, SIDE))
        # Layers that start near zero would hide every fault before them.
        for parameter in model.parameters():
            if parameter.abs().max() < 1e-4:
                parameter.normal_(std=0.02)
    return model, [{"image": torch.randn(1, 3, SIDE, SIDE)}]


def from_transformers(kind: str) -> tuple[torch.nn.Module, list[Feed]]:
    import transformers

    defaults = transformers.AutoConfig.for_model(kind)
    known = defaults.to_dict().keys() | defaults.attribute_map.keys()
    # Models in stages have a list of sizes, and are small as they are.
    small = {
        key: value
        for key, value in SMALL.items()
        if key in known and not isinstance(getattr(defaults, key), list | tuple)
    }
    config = transformers.AutoConfig.for_model(kind, **small)
    model = transformers.AutoModel.from_config(config)

    def feed(batch: int, length: int) -> Feed:
        if model.main_input_name == "pixel_values":
            side = getattr(config, "image_size", SIDE)
            inputs = {"pixel_values": torch.randn(1, 3, side, side)}
        elif model.main_input_name == "input_values":
            inputs = {"input_values": torch.randn(batch, 400 * length)}
        elif model.main_input_name == "input_features":
            inputs = {"input_features": torch.randn(batch, config.num_mel_bins, 3000)}
        else:
            mask = torch.ones(batch, length, dtype=torch.int64)
            mask[0, -3:] = 0
            inputs = {"input_ids": torch.randint(5, 100, (batch, length)), "attention_mask": mask}
        if config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.randint(5, 100, (batch, length - 4))
        return inputs

    return model, [feed(2, 11), feed(3, 17)]


def build(architecture: str) -> tuple[torch.nn.Module, list[Feed]]:
    torch.manual_seed(0)
    library, _, name = architecture.partition(":")
    if library == "torchvision":
        import torchvision

        is_segmenter = name in torchvision.models.list_models(torchvision.models.segmentation)
        options = {"weights_backbone": None} if is_segmenter else {}
        return image_model(torchvision.models.get_model(name, **options))
    if library == "timm":
        import timm

        return image_model(timm.create_model(name))
    if library == "transformers":
        return from_transformers(name)
    raise SystemExit(f"{architecture}: the library must be torchvision, timm or transformers")


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("architectures", nargs="+", metavar="LIBRARY:NAME")
    parser.add_argument("--exporter", choices=EXPORTERS, action="append", help="default: dynamo")
    args = parser.parse_args()

    statuses = []
    for architecture in args.architectures:
        for exporter in args.exporter or ["dynamo"]:
            folder = args.work / "architectures" / f"{architecture.replace(':', '-')}-{exporter}"
            shutil.rmtree(folder, ignore_errors=True)
            try:
                export(folder, *build(architecture), exporter)
            except Exception as error:
                cause = " ".join(str(error).split())[:200]
                print(f"NOT EXPORTED {folder.name}  {cause}", flush=True)
                continue
            [verdict] = check(args, [folder], "--tolerance", str(TOLERANCE))
            print(verdict, flush=True)
            statuses.append(verdict.status)
    return 0 if set(statuses) == {"PASS"} else 1


if __name__ == "__main__":
    sys.exit(main())
