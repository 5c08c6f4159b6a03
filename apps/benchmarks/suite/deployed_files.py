"""Makes the deployed files. Each maker leaves a model.onnx in its folder, and gives its inputs."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
from deployed_answers import Feed, load_unsaturated, open_as_written, write_answers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime import quantization
from safetensors.torch import load_file
from transformers import AutoTokenizer

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = "A kettle sang in the next room while the rain worked its way along the gutters. " * 10
PHONEMES = ["ðə kˈɛɾəl sˈæŋ.", "ðə ɹˈeɪn fˈɛl ɔnðə ɡˈɑːɹdən."]


def tokens(source: str, rows: int, length: int) -> Any:
    ids = AutoTokenizer.from_pretrained(source)(TEXT)["input_ids"]
    return np.array(ids[: rows * length], np.int64).reshape(rows, length)


def pictures(count: int, height: int, width: int) -> torch.Tensor:
    """Noise with structure at several scales, as a trained network expects, from 0 to 1."""
    octaves = [torch.rand(count, 3, side, side) for side in (4, 16, 64)]
    resize = partial(torch.nn.functional.interpolate, size=(height, width), mode="bilinear")
    return torch.stack([resize(octave) for octave in octaves]).mean(0)


def minilm(folder: Path, *steps: Callable[[str], None], file: str = "model") -> list[Feed]:
    path = shutil.copyfile(hf_hub_download(MINILM, f"onnx/{file}.onnx"), folder / "model.onnx")
    for step in steps:
        step(str(path))
    feeds = []
    for lengths in [12], [40, 23, 7], [128]:
        mask = np.array([np.arange(max(lengths)) < n for n in lengths], np.int64)
        ids = mask * tokens(MINILM, len(lengths), max(lengths))
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask})
    return feeds


def fuse(path: str) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(path, "bert", num_heads=12, hidden_size=384).save_model_to_file(path)


def to_8_bits(path: str) -> None:
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(path, path, extra_options=options)


def to_4_bits(path: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(path, block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(path)


def trained_resnet() -> torch.nn.Module:
    network: torch.nn.Module = torchvision.models.resnet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return network


def export(module: torch.nn.Module, x: Any, path: Path, axes: dict[str, dict[int, str]]) -> None:
    """`axes` has the open ones of the input, and then of each output."""
    first, *rest = axes
    options: dict[str, Any] = {"input_names": [first], "output_names": rest, "dynamic_axes": axes}
    torch.onnx.export(module.eval(), (x,), path, dynamo=False, opset_version=17, **options)


class Calibration:
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def resnet(folder: Path, **options: Any) -> list[Feed]:
    def feed(*size: int) -> Feed:
        return {"images": (8 * pictures(*size) - 4).numpy()}

    path = folder / "model.onnx"
    axes = {"images": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
    export(trained_resnet(), pictures(1, 224, 224), path, axes)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    quantization.quantize_static(path, path, Calibration([feed(8, 224, 224)]), **options)
    return [feed(1, 224, 224), feed(3, 160, 192)]


def decoder_steps(folder: Path, ids: Any, **others: Any) -> list[Feed]:
    """A prompt, and then two tokens one at a time, each with the cache of the step before."""
    model = load_unsaturated(folder / "model.onnx")
    run, rows = open_as_written(model), len(ids)
    given = dict(others)
    for port in model.graph.input:
        if port.name.startswith("past_key_values"):
            _, heads, _, width = (size.dim_value for size in port.type.tensor_type.shape.dim)
            given[port.name] = np.zeros((rows, heads, 0, width), np.float32)
    feeds, start = [], 0
    for end in range(ids.shape[1] - 2, ids.shape[1] + 1):
        given["input_ids"] = ids[:, start:end]
        given["attention_mask"] = np.ones((rows, end), np.int64)
        given["position_ids"] = np.tile(np.arange(start, end), (rows, 1))
        given["use_cache_branch"] = np.array([start > 0])
        feeds.append({port.name: given[port.name] for port in model.graph.input})
        for name, value in run(feeds[-1]).items():
            if start == 0 or ".encoder." not in name:  # Only the prompt computes those.
                given[name.replace("present", "past_key_values")] = value
        start = end
    return feeds


def keep_model(work: Path, name: str, folder: Path) -> None:
    (work / name).rename(folder / "model.onnx")
    for data in work.glob(f"{name}?data"):
        data.rename(folder / data.name)


def smollm_from_optimum(folder: Path) -> list[Feed]:
    from optimum.exporters.onnx import main_export

    with tempfile.TemporaryDirectory(dir=folder) as work:
        main_export(SMOLLM, work, task="text-generation-with-past", do_validation=False)
        keep_model(Path(work), "model.onnx", folder)
    return decoder_steps(folder, tokens(SMOLLM, 2, 11))


def smollm_from_genai(folder: Path) -> list[Feed]:
    with tempfile.TemporaryDirectory(dir=folder) as work:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e"]
        command += ["cpu", "-i", snapshot_download(SMOLLM), "-o", work, "-c", f"{work}/cache"]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True, stdout=2)
        keep_model(Path(work), "model.onnx", folder)
    return decoder_steps(folder, tokens(SMOLLM, 1, 18))


def whisper(folder: Path) -> list[Feed]:
    from optimum.exporters.onnx import main_export

    task = "automatic-speech-recognition-with-past"
    with tempfile.TemporaryDirectory(dir=folder) as work:
        main_export(WHISPER, work, task=task, do_validation=False)
        encode = open_as_written(onnx.load(Path(work, "encoder_model.onnx")))
        keep_model(Path(work), "decoder_model_merged.onnx", folder)
    heard = encode({"input_features": pictures(1, 80, 3000)[:, 0].numpy()})["last_hidden_state"]
    return decoder_steps(folder, tokens(WHISPER, 1, 8), encoder_hidden_states=heard)


def piper(folder: Path) -> list[Feed]:
    """With no noise, so that the results can be compared."""
    source, voice = PIPER
    shutil.copyfile(hf_hub_download(source, voice), folder / "model.onnx")
    codes = json.loads(Path(hf_hub_download(source, f"{voice}.json")).read_bytes())[
        "phoneme_id_map"
    ]
    rows = [np.array([[codes[c][0] for c in "_".join(f"^{text}$")]]) for text in PHONEMES]
    scales = np.array([0, 1, 0], np.float32)
    return [{"input": x, "input_lengths": np.array([x.size]), "scales": scales} for x in rows]


def kokoro(folder: Path) -> list[Feed]:
    """Its phases of silence are rounding noise, so the magnitudes stand in for all phases."""
    model = onnx.load(hf_hub_download(KOKORO, "onnx/model.onnx"))
    for node in model.graph.node:
        if "/decoder/decoder/generator/Concat_3_output_0" in node.output:
            node.input[1] = node.input[0]
    onnx.save(model, folder / "model.onnx")
    codes = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())["model"][
        "vocab"
    ]
    voice = {"style": (torch.randn(1, 256) / 10).numpy(), "speed": np.ones(1, np.float32)}
    return [voice | {"input_ids": np.array([[codes[c] for c in f"${x}$"]])} for x in PHONEMES]


def faster_rcnn(folder: Path) -> list[Feed]:
    """A trained backbone, with seeded heads whose scores differ enough to order the boxes."""
    detection = torchvision.models.detection
    stages = {f"layer{i}": str(i - 1) for i in range(1, 5)}
    widths = [64, 128, 256, 512]
    backbone = detection.backbone_utils.BackboneWithFPN(trained_resnet(), stages, widths, 64)
    limits = {"rpn_pre_nms_top_n_test": 100, "rpn_post_nms_top_n_test": 50, "box_score_thresh": 0.5}
    network = detection.FasterRCNN(backbone, 5, min_size=224, max_size=320, **limits)
    for scorer in network.rpn.head.cls_logits, network.roi_heads.box_predictor.cls_score:
        torch.nn.init.normal_(scorer.weight, std=0.1)
    axes = {"image": {1: "height", 2: "width"}}
    axes |= {name: {0: "found"} for name in ("boxes", "labels", "scores")}
    export(network, list(pictures(1, 200, 260)), folder / "model.onnx", axes)
    return [{"image": pictures(1, *size)[0].numpy()} for size in [(200, 260), (300, 180)]]


MAKERS: dict[str, Callable[[Path], list[Feed]]] = {
    "minilm_int8": partial(minilm, file="model_quantized"),
    "minilm_int4": lambda folder: minilm(folder, to_4_bits),
    "minilm_fused": lambda folder: minilm(folder, fuse),
    "minilm_fused_int8": lambda folder: minilm(folder, fuse, to_8_bits),
    "resnet18_qdq": resnet,
    "resnet18_qoperator": partial(
        resnet,
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    ),
    "smollm2_past": smollm_from_optimum,
    "smollm2_int4": smollm_from_genai,
    "whisper_merged": whisper,
    "piper": piper,
    "kokoro": kokoro,
    "faster_rcnn": faster_rcnn,
}


def write(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    write_answers(folder, MAKERS[name](folder))
