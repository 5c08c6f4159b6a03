"""Small modules, each with something that an exporter drops, merges or folds.

Each takes the result of its `example` to logits for ROWS examples and three classes.
"""

import copy

import torch
from torch import nn

ROWS = 8


class Case(nn.Module):
    def example(self):
        return torch.randn(ROWS, 4)


class Sequences(Case):
    def example(self):
        return torch.randn(ROWS, 2, 4)


class Tokens(Case):
    def example(self):
        return torch.arange(2 * ROWS).reshape(ROWS, 2) % 3


class Buffers(Case):
    """The optimiser merges `ones` with the norm's scale, and makes initializers of literals."""

    def __init__(self):
        super().__init__()
        self.norm, self.head = nn.LayerNorm(4), nn.Linear(4, 3)
        self.register_buffer("mask", torch.tensor([1.0, 0.0, 1.0, 0.0]))
        self.register_buffer("ones", torch.ones(4))
        self.register_buffer("inv_freq", 0.5 ** torch.arange(4.0), persistent=False)
        self.shift = torch.rand(4)

    def forward(self, x):
        x = (self.norm(x) * self.inv_freq).cos() * self.mask * self.ones + self.shift
        x = nn.functional.layer_norm(x + torch.tensor([1.0, 2.0, 3.0, 4.0]), (4,))
        return self.head(x * self.inv_freq.sqrt())


class Detached(Case):
    def __init__(self):
        super().__init__()
        self.first, self.student, self.teacher = nn.Linear(4, 4), nn.Linear(4, 3), nn.Linear(4, 3)
        self.gain = nn.Parameter(torch.rand(3))

    def forward(self, x):
        x = self.first(x)
        x = x + (x.round() - x).detach()
        x = x * x.detach()
        y = self.student(x) + self.teacher(x).detach() + self.student(x.tanh().detach())
        return y * self.gain.detach()


class DetachedCopy(Case):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        y = self.head(x)
        return y + y.sin().detach().clone()


class Probe(Case):
    """The optimiser removes the dropout, which alone reads the detached value."""

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Sequential(nn.Dropout(), nn.Linear(4, 3))

    def forward(self, x):
        features = self.body(x).detach()
        return self.head(features)


class CopiedTeacher(Case):
    """The optimiser merges the weights, and then the two products."""

    def __init__(self):
        super().__init__()
        self.student = nn.Linear(4, 3)
        self.teacher = copy.deepcopy(self.student)

    def forward(self, x):
        return self.student(x) + self.teacher(x).detach()


class DetachedInPlace(DetachedCopy):
    def forward(self, x):
        return self.head(x) + self.head(x.sin()).detach_()


class Kinks(Case):
    """Each function meets its kinks exactly in the first step."""

    def __init__(self):
        super().__init__()
        self.head, self.bounded = nn.Linear(4, 3), nn.Hardtanh(0, 3)
        self.points = nn.Parameter(torch.tensor([[-3.0, 3, 0, 6], [-3, 3, 0, 1], [0, 0, 0, 0]]))

    def forward(self, x):
        functional = nn.functional
        p = self.points + x[:, None] * 0  # So that the exporter folds nothing.
        y = p.clamp(-3, 3) + 2 * p.clamp(min=0) + 3 * functional.relu6(p) + 4 * self.bounded(p)
        y = y + functional.hardswish(p) + functional.hardsigmoid(p) + p.norm(dim=2, keepdim=True)
        return self.head(x + (y.mean(1) + p.max(1).values - 2 * p.min(1).values) / 8)


class RecordedKinks(Kinks):
    """Those that only the default exporter tells from others."""

    def forward(self, x):
        p = self.points + x[:, None] * 0
        return self.head(x + (p.amax(1) + p[:, 0].clamp(p[:, 1], p[:, 2] + 3)) / 2)


class Literals(Case):
    def __init__(self):
        super().__init__()
        self.head, self.gain = nn.Linear(4, 3), torch.tensor(1.5)

    def forward(self, x):
        return (self.head(x) * self.gain + 0.25).tanh() * 3


class CopiedLayers(Sequences):
    """As in `nn.TransformerEncoder`, whose layers start equal."""

    def __init__(self):
        super().__init__()
        layer = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4, bias=False))
        self.layers = nn.Sequential(*(copy.deepcopy(layer) for _ in range(3)))

    def forward(self, x):
        return self.layers(x)[:, 0, :3]


class ClassesLast(Case):
    """Its sequences are as long as it has classes."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def example(self):
        return torch.randn(ROWS, 3, 4)

    def forward(self, x):
        return self.head(x)


class ClassesTransposed(ClassesLast):
    def forward(self, x):
        return self.head(x).transpose(1, 2)


class ClassesAsChannels(ClassesLast):
    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(nn.Conv1d(3, 3, 2), nn.Tanh())


class NoGrad(Detached):
    def forward(self, x):
        with torch.no_grad():
            y = self.teacher(x)
        return self.student(x) + y


class TiedAndPadded(Tokens):
    """The padding row does get a gradient from the head."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(3, 4, padding_idx=1)
        self.positions = nn.Embedding(5, 4)
        self.head = nn.Linear(4, 3, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, x):
        return self.head((self.embedding(x) + self.positions(torch.arange(2))).tanh()).sum(1)


class Tied(Tokens):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(3, 4), nn.Linear(4, 3, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, x):
        return self.head(self.embedding(x).tanh()).sum(1)


class Fresh(Sequences):
    """Equal norms and biases, biases of zeros, transposed weights and a layer that runs twice."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.LayerNorm(4), nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4, bias=False)
        )
        self.twice, self.conv, self.head = nn.Linear(4, 4), nn.Conv1d(2, 2, 1), nn.Linear(8, 3)
        for layer in (self.body[1], self.conv, self.head):
            nn.init.zeros_(layer.bias)

    def forward(self, x):
        return self.head(self.conv(self.twice(self.twice(self.body(x)).tanh())).flatten(1))


class Rearranged(Sequences):
    """Layers whose weights are reshaped or reordered."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.GroupNorm(1, 2), nn.PReLU(2), nn.GroupNorm(2, 2))
        self.lstm = nn.LSTM(4, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(self.body(x))[0][:, -1]


class Scalars(Case):
    """The optimiser merges the literal 2 with `scale`."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.power = nn.Parameter(torch.tensor([1.5]))

    def forward(self, x):
        return self.head((x.abs() + 0.5) ** self.power / 2.0) * self.scale


class UnitScale(Case):
    """The optimiser removes a product with 1."""

    def __init__(self):
        super().__init__()
        self.head, self.scale = nn.Linear(4, 3), nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return (self.head(x) * self.scale).tanh()


class Computed(Case):
    def __init__(self):
        super().__init__()
        self.head, self.variance = nn.Linear(4, 3), nn.Parameter(torch.rand(3) + 2)

    def forward(self, x):
        return self.head(x) * self.variance.sqrt()


class ClassToken(Sequences):
    def __init__(self):
        super().__init__()
        self.token, self.head = nn.Parameter(torch.rand(1, 1, 4)), nn.Linear(12, 3)

    def forward(self, x):
        return self.head(torch.cat([self.token.expand(ROWS, -1, -1), x], 1).flatten(1))


class BatchNorm(Sequences):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Tanh())
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.body(x).flatten(1))


class StillTraining(BatchNorm):
    def eval(self):
        return self


class Saved(Case):
    """Its `state_dict` has tensors of every kind."""

    def __init__(self):
        super().__init__()
        self.norms = nn.Sequential(nn.BatchNorm1d(4), nn.LayerNorm(4), nn.LayerNorm(4))
        self.head, self.unused = nn.Linear(4, 3), nn.Linear(5, 5)
        self.scale = nn.Parameter(torch.tensor(3.0))
        self.register_buffer("order", torch.arange(4))
        self.register_buffer("keep", torch.tensor([True, True, False, True]))

    def forward(self, x):
        return (
            self.head(torch.where(self.keep, self.norms(x).index_select(1, self.order), x))
            * self.scale
        )
