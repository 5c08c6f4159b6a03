"""Compares the greedy tokens of braid.Generator with those of transformers, on pretrained models.

EXPORTS has a folder for each, named as the model is, from an environment that has optimum-onnx:

    optimum-cli export onnx --model distilbert/distilgpt2 EXPORTS/distilgpt2

Causal models are also tried as modules. The reference takes the largest logit, and like Braid
applies none of the rules in a model's generation config.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

import braid

MODELS = {
    "SmolLM2-135M-Instruct": "HuggingFaceTB",
    "distilgpt2": "distilbert",
    "t5-small": "google-t5",
    "whisper-tiny": "openai",
}
TEXT = "translate English to German: The river had frozen over by December, and the ferry stopped."
COUNT = 64


def load(name):
    """The model, the decoder's prompt, and the encoder's inputs."""
    if "whisper" in name:
        processor = transformers.AutoProcessor.from_pretrained(name)
        seconds = np.arange(48_000) / 16_000
        sound = np.sin(1000 * seconds + 300 * np.sin(9 * seconds)) * np.sin(7 * seconds)
        features = processor(sound, sampling_rate=16_000, return_tensors="pt").input_features
        words = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        prompt = processor.tokenizer.convert_tokens_to_ids(words)
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
        return model, prompt, {"input_features": features}
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT).input_ids
    if "t5" in name:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
        return model, [model.config.decoder_start_token_id], {"input_ids": torch.tensor([tokens])}
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), tokens, {}


@torch.no_grad()
def count_likeliest(model, prompt, tokens, encoder):
    """How many of the first tokens are each the likeliest after those before it."""
    sequence = torch.tensor([prompt + tokens[:-1]])
    inputs = {"decoder_input_ids": sequence, **encoder} if encoder else {"input_ids": sequence}
    best = model(**inputs, use_cache=False).logits[0, len(prompt) - 1 :].argmax(-1)
    return int((best == torch.tensor(tokens)).cumprod(0).sum())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exports", metavar="EXPORTS", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    has_failed = False
    for name in options.models:
        model, prompt, encoder = load(f"{MODELS[name]}/{name}")
        folder = options.exports / name
        sources = {"export": folder}
        if encoder:
            sources["unmerged export"] = folder / "decoder_with_past_model.onnx"
        else:
            sources["module"] = model
        for way, source in sources.items():
            generator = braid.Generator(source, device=options.device)
            tokens = list(generator.generate(prompt, COUNT, stop_tokens=[], **encoder))
            equal = count_likeliest(model, prompt, tokens, encoder)
            verdict = "PASS" if equal == COUNT else "FAIL"
            print(f"{verdict} {name}, {way}: {equal} of {COUNT} tokens", flush=True)
            has_failed |= equal != COUNT
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
