"""The models, with seeded weights and inputs."""

from itertools import pairwise

import torch
from cases import BRANCHY, Case
from torch import Tensor, nn

TOKENS = 128
WIDTH = 768
HEADS = 12
CANDIDATES = 64
FEATURES = 512
SAMPLES = 48000
USUAL_SIDE = 224
IMAGE_SIDES = {"inception_v3": 299, "nasnet": 331, "mobilevit_s": 256}
TIMM_NAMES = {
    "nasnet": "nasnetalarge",
    "hrnet": "hrnet_w18",
    "vit_b16": "vit_base_patch16_224",
    "mobilevit_s": "mobilevit_s",
    "mixer_b16_224": "mixer_b16_224",
}
TEXT_MODELS: dict[str, dict[str, object]] = {
    "bert": {},
    "gpt2": {},
    "llama": {
        "hidden_size": 1024,
        "intermediate_size": 2816,
        "num_hidden_layers": 6,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
    },
    "deberta-v2": {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 3,
        "num_attention_heads": 12,
        "relative_attention": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 256,
        "share_att_key": True,
        "vocab_size": 1000,
    },
    "t5": {},
}


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH // HEADS)
        self.key = nn.Linear(WIDTH, WIDTH // HEADS)
        self.value = nn.Linear(WIDTH, WIDTH // HEADS)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        scores = torch.matmul(self.query(x), self.key(x).transpose(1, 2))
        weights = torch.softmax(scores * (WIDTH // HEADS) ** -0.5 + mask, dim=-1)
        return torch.matmul(weights, self.value(x))


class HeadByHead(nn.Module):
    """mha12: causal self-attention as a textbook writes it."""

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList(Head() for _ in range(HEADS))
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("future", torch.triu(-1e4 * torch.ones(TOKENS, TOKENS), diagonal=1))

    def forward(self, x: Tensor) -> Tensor:
        return self.projection(torch.cat([head(x, self.future) for head in self.heads], dim=-1))


class HandFused(nn.Module):
    """The same function with the same weights, as an expert writes it."""

    def __init__(self, original: HeadByHead) -> None:
        super().__init__()
        roles = ("query", "key", "value")
        parts = [getattr(head, role) for role in roles for head in original.heads]
        self.register_buffer("weight", torch.cat([part.weight for part in parts]))
        self.register_buffer("bias", torch.cat([part.bias for part in parts]))
        self.projection = original.projection

    def forward(self, x: Tensor) -> Tensor:
        packed = nn.functional.linear(x, self.weight, self.bias)
        query, key, value = packed.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.projection(heads.transpose(1, 2).flatten(2))


def relu_layers(widths: list[int]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    return layers


class Ranker(nn.Module):
    """towers: four tasks score each candidate, each from its own blend of twelve experts."""

    def __init__(self) -> None:
        super().__init__()
        self.experts = nn.ModuleList()
        for index in range(12):
            depth, width = index % 3 + 1, 64 * (index + 2)
            self.experts.append(nn.Sequential(*relu_layers([FEATURES, *[width] * depth, 128])))
        self.gates = nn.ModuleList(nn.Linear(FEATURES, len(self.experts)) for _ in range(4))
        self.scorers = nn.ModuleList(
            nn.Sequential(*relu_layers([128, 256, 64]), nn.Linear(64, 1)) for _ in self.gates
        )

    def forward(self, x: Tensor) -> Tensor:
        opinions = torch.stack([expert(x) for expert in self.experts], dim=1)
        blends = []
        for gate in self.gates:
            shares = torch.softmax(gate(x), dim=-1)
            blends.append(torch.sum(shares.unsqueeze(-1) * opinions, dim=1))
        scores = [scorer(blend) for scorer, blend in zip(self.scorers, blends, strict=True)]
        return torch.cat(scores, dim=-1)


class TextEncoder(nn.Module):
    """By default at its usual size, from tokens to the last layer's states."""

    def __init__(self, name: str, **sizes: object) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        whole = AutoModel.from_config(AutoConfig.for_model(name, use_cache=False, **sizes))
        self.body = whole.encoder if whole.config.is_encoder_decoder else whole

    def forward(self, tokens: Tensor) -> Tensor:
        return self.body(input_ids=tokens).last_hidden_state


class SpeechEncoder(nn.Module):
    """wav2vec2 with three layers, or that of Whisper base, for which 30 s are 1,500 tokens."""

    def __init__(self, name: str) -> None:
        from transformers import Wav2Vec2Config, Wav2Vec2Model, WhisperConfig
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        super().__init__()
        if name == "wav2vec2":
            self.body = Wav2Vec2Model(Wav2Vec2Config(num_hidden_layers=3))
        else:
            self.body = WhisperEncoder(
                WhisperConfig(
                    d_model=512, encoder_layers=6, encoder_ffn_dim=2048, encoder_attention_heads=8
                )
            )

    def forward(self, sound: Tensor) -> Tensor:
        return self.body(sound).last_hidden_state


def image_classifier(name: str, side: int) -> nn.Module:
    # Each library takes seconds to import, so a process loads only the one it needs.
    if name in TIMM_NAMES:
        import timm

        model = timm.create_model(TIMM_NAMES[name])
    else:
        import torchvision

        options = {"aux_logits": False, "init_weights": False} if name in BRANCHY else {}
        model = torchvision.models.get_model(name, **options)

    # Untrained batch norm does not normalise, so it takes all its statistics from one random batch.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()
    model(torch.randn(2, 3, side, side))
    return model


def build(case: Case) -> tuple[nn.Module, Tensor, Tensor]:
    """The model and its input on the CPU in the case's type, and the float32 result."""
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if case.model == "mha12":
        model, x = HeadByHead(), torch.randn(case.batch, TOKENS, WIDTH)
    elif case.model == "towers":
        model, x = Ranker(), torch.randn(case.batch * CANDIDATES, FEATURES)
    elif case.model == "whisper_encoder":
        model, x = SpeechEncoder(case.model), torch.randn(case.batch, 80, 3000)
    elif case.model == "wav2vec2":
        model, x = SpeechEncoder(case.model), torch.randn(case.batch, SAMPLES)
    elif case.model in TEXT_MODELS:
        model = TextEncoder(case.model, **TEXT_MODELS[case.model])
        x = torch.randint(1000, (case.batch, TOKENS))
    else:
        side = IMAGE_SIDES.get(case.model, USUAL_SIDE)
        model, x = image_classifier(case.model, side), torch.randn(case.batch, 3, side, side)
    model.eval().requires_grad_(False)
    expected = model(x)
    dtype = getattr(torch, case.dtype)
    return model.to(dtype), x.to(dtype) if x.is_floating_point() else x, expected


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"the result has shape {actual.shape}, not {expected.shape}")
    exact = expected.double()
    return float(torch.dist(actual.cpu().double(), exact) / exact.norm())
