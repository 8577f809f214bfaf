import itertools
import math
import socket
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hullwatch.errors import InputError, UnavailableError
from hullwatch_train.losses import by_cell, recipe_loss
from hullwatch_train.models import PRESETS, build_model, find_preset
from hullwatch_train.models.blocks import AttentionGate
from hullwatch_train.models.mvsegnet import ASPP, Node, SelfAttention, positional_encoding
from hullwatch_train.recipe import load_recipe

PARTS = {"aspp": ASPP, "gates": AttentionGate, "attention": SelfAttention}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tiles(batch, height, width):
    return torch.randint(256, (batch, height, width, 3), dtype=torch.uint8)


def outline(name):
    with torch.device("meta"):
        return build_model(name)


def parts(model, kind):
    return [module for module in model.modules() if isinstance(module, kind)]


def train_once(model, batch):
    """The heads of one training pass, after checking that its loss reaches every parameter, as DDP demands."""
    heads = model(batch)
    targets = torch.ones(len(batch), 4, *batch.shape[1:3], device=batch.device)
    targets[:, :2, ::2] = 0
    recipe = load_recipe(model.preset.recipe).replace({"loss": "hull-core" if model.maps == 2 else "bce-dice-focal"})
    recipe_loss(heads, by_cell(targets), recipe).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.sum().isfinite()] == []
    return heads


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_trains_offline_and_gives_maps_of_its_input_size(name, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it tried to download"))
    model = build_model(name, maps=2)
    height, width = 32, 3 * max(model.preset.multiple, 8)
    model.check_size(height, width)
    heads = train_once(model, tiles(2, height, width))
    assert [head.shape for head in heads] == [(2, 2, height, width)] * (4 if name.startswith("mvsegnet") else 1)
    with torch.no_grad():
        assert [head.shape for head in model.eval()(tiles(1, width, height))] == [(1, 2, width, height)]


@pytest.mark.parametrize("off", [off for n in range(4) for off in itertools.combinations(PARTS, n)], ids=str)
def test_a_switch_removes_its_part_and_no_other(off):
    suffix = "".join(f":no-{part}" for part in off)
    slim = build_model("mvsegnet-slim" + suffix)
    assert len(train_once(slim, tiles(1, 64, 32))) == 4
    for model in (slim, outline("mvsegnet" + suffix)):
        assert {part for part, kind in PARTS.items() if not parts(model, kind)} == set(off)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("mvseg", "choose from .*mvsegnet"), ("mvsegnet:no-asp", ":no-aspp"), ("unet:no-gates", "only mvsegnet and")],
)
def test_an_unknown_name_is_told_what_exists(name, advice):
    with pytest.raises(InputError, match=advice):
        find_preset(name)


@pytest.mark.parametrize(
    ("name", "nearest"), [("mvsegnet", "112x48"), ("mvsegnet-slim", "96x64"), ("separable-unet", "104x48")]
)
def test_an_odd_size_is_told_the_nearest_that_works(name, nearest):
    with pytest.raises(InputError, match=f"not 107x50; the nearest size that works is {nearest}$"):
        outline(name).check_size(107, 50)


def test_the_nested_decoder_has_ten_nodes_and_a_gate_on_each_skip():
    model = outline("mvsegnet")
    assert len(parts(model, Node)) == 4 + 3 + 2 + 1
    assert len(parts(model, AttentionGate)) == 10 + 6 + 3 + 1
    assert [conv.dilation[0] for conv in parts(model, nn.Conv2d) if conv.dilation[0] > 1] == [6, 12, 18]


def test_the_plain_unet_has_four_nodes_and_the_same_encoder():
    plain, slim = outline("unet-slim"), outline("mvsegnet-slim")
    assert len(parts(plain, Node)) == 4
    assert not parts(plain, tuple(PARTS.values()))
    assert repr(plain.network.encoder) == repr(slim.network.encoder)


def test_supervision_heads_come_nearest_the_output_first():
    model = build_model("mvsegnet-slim")
    finest = [node.align.weight for node in model.network.rows[0]]
    reached = [
        sum(g is not None for g in torch.autograd.grad(head.sum(), finest, retain_graph=True, allow_unused=True))
        for head in model(tiles(1, 32, 64))
    ]
    assert reached == [4, 3, 2, 1]


def test_a_gate_follows_equations_9_to_11():
    gate = AttentionGate(2)
    values = {"from_skip.weight": [1, 0], "from_signal.weight": [0, 2], "from_signal.bias": [-1]}
    values |= {"score.weight": [0.5], "score.bias": [-1]}
    gate.load_state_dict({key: torch.tensor(values[key]).view(old.shape) for key, old in gate.state_dict().items()})
    skip, signal = torch.tensor([[[[3.0, -9.0]], [[4.0, 4.0]]]]), torch.ones(1, 2, 1, 2)
    shares = torch.tensor([1 / (1 + math.exp(-1)), 1 / (1 + math.exp(1))])  # 0.5 * relu(3 + 2 - 1) - 1, and 0 - 1
    torch.testing.assert_close(gate(skip, signal), skip * shares)


def test_positional_encoding_has_a_half_for_the_column_and_a_half_for_the_row():
    row, col = 1, 2
    expected = [wave(place / period) for place in (col, row) for period in (1, 100) for wave in (math.sin, math.cos)]
    assert positional_encoding(2, 3, 8)[row * 3 + col].tolist() == pytest.approx(expected, abs=1e-6)


def test_self_attention_agrees_with_torchs_own():
    block, reference = SelfAttention(6, heads=2, head_width=4, pool=2), nn.MultiheadAttention(8, 2, bias=False)
    projections = torch.cat([block.query.weight, block.key.weight, block.value.weight])
    reference.load_state_dict({"in_proj_weight": projections, "out_proj.weight": block.mix.weight})
    x = torch.randn(1, 6, 4, 6)
    tokens = block.embed(x[0].view(6, 2, 2, 3, 2).mean((2, 4)).view(6, -1).T) + positional_encoding(2, 3, 8)
    context = block.project(reference(tokens, tokens, tokens)[0]).T.reshape(1, 6, 2, 3)
    torch.testing.assert_close(block(x), x + F.interpolate(context, (4, 6), mode="bilinear"))


def test_the_separable_unet_has_the_parts_that_its_paper_names():
    model = outline("separable-unet")
    first, *spatial = [conv for conv in parts(model, nn.Conv2d) if conv.kernel_size == (3, 3)]
    assert first.in_channels == 3
    assert all(conv.groups == conv.in_channels for conv in spatial)
    assert {conv.dilation[0] for conv in spatial} == {1, 2, 4}
    assert len(parts(model, nn.BatchNorm2d)) == 1 + len(spatial)
    assert parts(model, nn.Dropout)


def test_the_separable_unets_halo_covers_all_that_it_looks_at():
    model = build_model("separable-unet").eval()
    halo = model.preset.halo
    image = torch.randn(1, 3, 32, 2 * halo + 40, requires_grad=True)
    model.network(image)[..., halo + 16 : halo + 24].sum().backward()
    seen = image.grad.abs().sum((0, 1, 2)).nonzero()
    assert 16 <= seen.min() < halo / 2
    assert seen.max() < 2 * halo + 24


def test_deeplab_refuses_to_train_on_one_tile():
    with pytest.raises(InputError, match="batch=2"):
        outline("deeplabv3+")(tiles(1, 32, 32).to("meta"))


def test_the_baselines_libraries_load_only_on_use():
    libraries = {"segmentation_models_pytorch", "timm", "torchvision"}
    check = f"import sys, hullwatch_train.models; sys.exit(sorted({libraries} & set(sys.modules)) or None)"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stderr == ""


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "segmentation_models_pytorch", None)
    with pytest.raises(UnavailableError, match="`baselines` extra"):
        build_model("unet")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("name", ["mvsegnet", "mvsegnet-slim", "separable-unet"])
def test_cuda_trains_in_half_precision_and_agrees_with_the_cpu(name):
    model, batch = build_model(name), tiles(2, 128, 128)
    with torch.autocast("cuda", torch.float16):
        train_once(model.cuda(), batch.cuda())
    with torch.no_grad():
        on_gpu = model.eval()(batch.cuda())[0].cpu()
        torch.testing.assert_close(on_gpu, model.cpu()(batch)[0], atol=0.02, rtol=0)
