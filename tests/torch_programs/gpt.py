"""A small GPT with tied weights, trained with AdamW and sampled from with top-k."""

import math

import torch
import torch.nn as nn
from shared import TEXT, same_weights
from torch.nn import functional as F

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cuda.matmul.allow_tf32 = True
letters = sorted(set(TEXT))
data = torch.tensor([letters.index(letter) for letter in TEXT], dtype=torch.long)
WIDTH, HEADS, CONTEXT = 16, 2, 8


class Attention(nn.Module):
    def __init__(self, built_in):
        super().__init__()
        self.built_in = built_in
        self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.0)
        self.register_buffer("mask", torch.tril(torch.ones(CONTEXT, CONTEXT))[None, None])

    def forward(self, x):
        B, T, C = x.size()
        parts = self.qkv(x).split(WIDTH, dim=2)
        q, k, v = (part.view(B, T, HEADS, C // HEADS).transpose(1, 2) for part in parts)
        if self.built_in:
            y = F.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=0, is_causal=True)
        else:
            scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
            scores = scores.masked_fill(self.mask[:, :, :T, :T] == 0, float("-inf"))
            y = self.dropout(F.softmax(scores, dim=-1)) @ v
        return self.projection(y.transpose(1, 2).contiguous().view(B, T, C))


class Block(nn.Module):
    def __init__(self, built_in):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(WIDTH), Attention(built_in)
        self.scale = nn.Parameter(torch.ones(WIDTH))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH, bias=False))

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.mlp(F.layer_norm(x, self.scale.shape, self.scale, None, 1e-5))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.ModuleDict({
            "tokens": nn.Embedding(len(letters), WIDTH),
            "places": nn.Embedding(CONTEXT, WIDTH),
            "blocks": nn.ModuleList([Block(False), Block(True)]),
        })  # fmt: skip
        self.head = nn.Linear(WIDTH, len(letters), bias=False)
        self.body.tokens.weight = self.head.weight
        self.apply(self.start)

    def start(self, module):
        if isinstance(module, nn.Linear | nn.Embedding):
            torch.nn.init.normal_(module.weight, mean=0.0, std=0.02)

    def forward(self, ids, targets=None):
        places = torch.arange(0, ids.size(1), dtype=torch.long, device=ids.device)
        x = self.body.tokens(ids) + self.body.places(places)
        for block in self.body.blocks:
            x = block(x)
        if targets is None:
            return self.head(x[:, [-1], :])
        logits = self.head(x)
        return F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)

    @torch.no_grad()
    def generate(self, ids, count):
        for _ in range(count):
            logits = self(ids[:, -CONTEXT:])[:, -1, :] / 0.8
            best, _ = torch.topk(logits, min(5, logits.size(-1)))
            logits[logits < best[:, [-1]]] = -float("Inf")
            ids = torch.cat((ids, torch.multinomial(F.softmax(logits, dim=-1), 1)), dim=1)
        return ids


model = same_weights(GPT().to(device))
torch.manual_seed(1337)
groups = [
    {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), eps=1e-4)
losses = torch.zeros(6)
for step in range(6):
    for group in optimizer.param_groups:
        group["lr"] = 1e-2 * math.cos(step / 6)
    starts = torch.randint(len(data) - CONTEXT, (4,))
    x = torch.stack([data[i : i + CONTEXT] for i in starts]).to(device)
    y = torch.stack([data[i + 1 : i + CONTEXT + 1] for i in starts]).to(device)
    y[:, 0] = -1
    loss = model(x, y)
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    losses[step] = loss.item()

model.eval()
sample = model.generate(torch.zeros((1, 1), dtype=torch.long, device=device), 12)[0].tolist()
results = [losses, norm, sample, model.state_dict(), str(next(model.parameters()).device)]
results += [[name for name, _ in model.named_parameters()]]
