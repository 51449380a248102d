"""Lines that well-known teaching programs rely on, run under both imports."""

import re

import pytest
from test_torch_programs import assert_same, switched

import tinygrad_edu.torch as ours

pytestmark = pytest.mark.filterwarnings("ignore")

START = """
import copy
import torch
from torch import nn

def filled(model):
    for i, p in enumerate(model.parameters()):
        p.data = (torch.arange(p.numel()) * 1.7 + i).sin().view(p.shape) / 2
    return model
"""


def compare(text):
    runs = []
    for program in (START + text, switched(START + text)):
        exec(program, names := {})
        runs.append(names["results"])
    assert_same(runs[1], runs[0], "results")


def test_a_script_for_gpus_runs_on_the_cpu():
    compare("""
from torch.nn.parallel import DistributedDataParallel
from torch.distributed import init_process_group, destroy_process_group
from torch import onnx
model = filled(nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
context = torch.amp.autocast(device_type="cuda", dtype=torch.float16)
for scaler in (torch.cuda.amp.GradScaler(enabled=True), torch.amp.GradScaler("cpu", enabled=False)):
    with context:
        loss = model(torch.ones(3, 2)).pow(2).sum()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
results = loss, model.state_dict()
""")


@pytest.mark.parametrize(
    "call",
    ['autocast("cpu")', 'amp.GradScaler("cpu")', "distributed.init_process_group()"],
)
def test_what_would_need_other_hardware_is_refused(call):
    with pytest.raises(NotImplementedError, match=re.search(r"(\w+)\(", call)[1]):
        eval(f"torch.{call}", {"torch": ours})


def test_a_lazy_layer_whose_empty_weights_were_filled_starts_as_usual():
    compare("""
net = nn.LazyLinear(1)
empty = net.weight.data.normal_(0, 0.01)
net.bias.data.fill_(7)
results = empty, net(torch.ones(3, 2)).shape, net.bias.item() < 1
""")


def test_a_copied_model_has_no_gradients_and_keeps_its_ties():
    compare("""
model = filled(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
model[1].weight = model[0].weight
model(torch.ones(2)).sum().backward()
target = copy.deepcopy(model)
results = [p.grad for p in target.parameters()]
target(torch.ones(2)).sum().backward()
target[0].weight.data.mul_(2)
results += [(p, p.grad) for net in (model, target) for p in net.parameters()]
""")


def test_loading_reports_success_in_the_words_that_tutorials_show():
    compare("""
model = nn.Linear(2, 1)
partly = model.load_state_dict({"bias": model.bias}, strict=False)
results = repr(model.load_state_dict(model.state_dict())), repr(partly).partition("(")[2]
""")


def test_a_moving_average_by_unfold():
    compare("""
x = torch.arange(12.0).view(6, 2).requires_grad_()
means = x.unfold(0, 3, 1).mean(2)
means.pow(2).sum().backward()
results = means, x.grad
""")
    x = ours.zeros(4)
    with pytest.raises(RuntimeError, match="unfold"):
        x.unfold(0, 2, 2).add_(1)


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_translator_with_every_mask(norm_first):
    compare(f"""
options = dict(batch_first=True, norm_first={norm_first}, layer_norm_eps=0.1, activation="gelu")
model = filled(nn.Transformer(4, 2, 1, 2, 6, 0.0, **options))
src, tgt = torch.arange(40.0).cos().view(2, 5, 4), torch.arange(24.0).sin().view(2, 3, 4)
causal, padding = model.generate_square_subsequent_mask(3), src[..., 0] < -0.7
masks = src[0] @ src[1].T, causal, tgt[0] @ src[0].T, padding, tgt[..., 1], src[..., 2]
out = model(src, tgt, *masks)
(out * tgt).sum().backward()
results = causal, out, {{name: p.grad for name, p in model.named_parameters()}}
""")


def test_a_language_model_that_replaces_the_decoder_of_a_transformer():
    compare("""
class Model(nn.Transformer):
    def __init__(self):
        super().__init__(d_model=4, nhead=2, dim_feedforward=6, num_encoder_layers=2)
        self.decoder = nn.Linear(4, 7)

    def forward(self, src):
        return self.decoder(self.encoder(src, mask=torch.log(torch.tril(torch.ones(3, 3)))))

model = filled(Model()).eval()
results = model(torch.arange(24.0).sin().view(3, 2, 4)), model.state_dict()
""")
