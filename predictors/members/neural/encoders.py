"""Sequence encoders for a window of jobs, after Zhyla, "Performance Modeling of Distributed Computing"."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from erelong_protocol.settings import Encoder
from predictors.members.neural.gru import both_ways

HEADS = 2


class Recurrent(nn.Module):
    """A GRU or an LSTM that reads both ways. It reads padding as rows of zeros, as in the thesis."""

    def __init__(self, kind: type[nn.GRU | nn.LSTM], hidden: int, layers: int) -> None:
        super().__init__()
        self.cells = kind(hidden, hidden, layers, batch_first=True, bidirectional=True)

    def forward(self, rows: Tensor, present: Tensor) -> Tensor:
        rows, cells = rows * present.unsqueeze(-1), self.cells
        if isinstance(cells, nn.GRU) and rows.is_cpu and cells.num_layers == 1 and cells.hidden_size % 4 == 0:
            return both_ways(cells, rows.float())
        states: Tensor = cells(rows)[0]
        return states


class Transformer(nn.Module):
    """Self-attention over rows with sinusoidal position encodings. It does not attend to padding."""

    def __init__(self, hidden: int, layers: int, heads: int) -> None:
        super().__init__()
        width = 2 * hidden
        self.widen = nn.Linear(hidden, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )

    def forward(self, rows: Tensor, present: Tensor) -> Tensor:
        length, hidden = rows.shape[1:]
        frequencies = torch.exp(torch.arange(hidden, device=rows.device) * (-math.log(1000) / hidden))
        angles = torch.arange(length, device=rows.device).unsqueeze(-1) * frequencies
        states: Tensor = self.widen(rows * present.unsqueeze(-1)) + torch.cat((angles.sin(), angles.cos()), -1)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=~present)
        return states


def encoder(kind: Encoder, hidden: int, *, layers: int = 1, heads: int = HEADS) -> nn.Module:
    """A module from `rows` (windows, jobs, hidden) and `present` (windows, jobs) to (windows, jobs, 2 * hidden).

    `present` is false for padding, whose outputs mean nothing. Each window must hold a job.
    """
    if kind == "transformer":
        return Transformer(hidden, layers, heads)
    return Recurrent({"bigru": nn.GRU, "bilstm": nn.LSTM}[kind], hidden, layers)
