"""attnkit.torch against PyTorch's own function in float64, outputs and gradients."""

import io
import subprocess
import sys
from typing import Any

import numpy as np
import pytest
import torch
from formulas import heads, normal
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.utils.checkpoint import checkpoint

import attnkit
from attnkit._autograd import forward
from attnkit.torch import _order_options, attention, packed_attention, scaled_dot_product_attention

ours: Any = scaled_dot_product_attention
theirs: Any = torch.nn.functional.scaled_dot_product_attention

# Four roundings of the type: of the weights, the output, the scores' gradient and the result.
LIMITS = {torch.float32: 2e-5, torch.bfloat16: 4 * 2**-8}
Shape = tuple[int, ...]


def make(*shapes: Shape) -> list[torch.Tensor]:
    return [torch.from_numpy(heads(seed, *shape)) for seed, shape in enumerate(shapes)]


def make_mask(*shape: int) -> torch.Tensor:
    return torch.as_tensor(normal(9, *shape) > -0.5)


def compare(actual: Any, expected: Any, inputs: list[torch.Tensor]) -> None:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    exact_leaves = [tensor.detach().double().requires_grad_() for tensor in inputs]
    out, exact = actual(*leaves), expected(*exact_leaves)
    assert out.dtype == inputs[0].dtype
    dout = torch.from_numpy(normal(7, *exact.shape)).to(out.dtype)
    found = (out, *torch.autograd.grad(out, leaves, dout))
    wanted = (exact, *torch.autograd.grad(exact, exact_leaves, dout.double()))
    limit = LIMITS[out.dtype]
    torch.testing.assert_close([one.double() for one in found], wanted, rtol=limit, atol=limit)


def compare_call(inputs: list[torch.Tensor], mask: Any = None, **options: Any) -> None:
    exact_mask = mask.double() if mask is not None and mask.is_floating_point() else mask
    compare(
        lambda q, k, v: ours(q, k, v, mask, **options),
        lambda q, k, v: theirs(q, k, v, exact_mask, **options),
        inputs,
    )


@pytest.mark.parametrize(
    ("q", "k", "v", "options"),
    [
        ((2, 2, 20), (2, 2, 27), (2, 2, 27), {"scale": 0.3}),
        ((2, 2, 20), (2, 2, 27), (2, 2, 27), {"is_causal": True}),
        ((2, 2, 27), (2, 2, 20), (2, 2, 20), {"is_causal": True}),
        ((2, 2, 1), (2, 2, 20), (2, 2, 20), {"is_causal": True}),
        ((20,), (27,), (27,), {}),
        ((3, 20), (3, 27), (3, 27), {}),
        ((3, 20), (27,), (1, 27), {}),
        ((2, 3, 2, 20), (3, 2, 27), (2, 1, 1, 27), {}),
        ((1, 1, 20), (2, 3, 27), (2, 3, 27), {}),
        ((2, 4, 20), (2, 1, 27), (2, 1, 27), {}),
        ((2, 4, 20), (2, 2, 27), (2, 2, 27), {"enable_gqa": True}),
        ((1, 12, 20), (1, 2, 27), (1, 3, 27), {"enable_gqa": True}),
        ((4, 20), (2, 27), (2, 27), {"enable_gqa": True}),
    ],
)
def test_shapes(q: Shape, k: Shape, v: Shape, options: Any) -> None:
    compare_call(make(q, k, v), **options)


@pytest.mark.parametrize(
    ("q", "kv"), [((0, 2, 20),) * 2, ((1, 2, 0), (1, 2, 5)), ((2, 20), (2, 0))]
)
def test_empty_axes(q: Shape, kv: Shape) -> None:
    inputs = [tensor.requires_grad_() for tensor in make(q, kv, kv)]
    out = ours(*inputs)
    out.sum().backward()
    torch.testing.assert_close(out, torch.zeros_like(inputs[0]))
    torch.testing.assert_close([one.grad for one in inputs], list(map(torch.zeros_like, inputs)))


@pytest.mark.parametrize(
    ("outer", "mask"),
    [
        ((2, 3), (20, 27)),
        ((2, 3), (3, 1, 27)),
        ((2, 3), (2, 1, 20, 27)),
        ((2, 3), (20, 1)),
        ((3,), (3, 20, 27)),
        ((3,), (27,)),
        ((3,), ()),
        ((2, 3, 2), (3, 1, 20, 27)),
        ((2, 3, 2), (2, 1, 1, 1, 27)),
    ],
)
def test_masks_broadcast(outer: Shape, mask: Shape) -> None:
    compare_call(make((*outer, 20), (*outer, 27), (*outer, 27)), make_mask(*mask))


PLAIN = make((2, 2, 20), (2, 2, 27), (2, 2, 27))


def test_an_additive_mask_with_hidden_and_padded_rows() -> None:
    mask = torch.from_numpy(normal(9, 20, 27))
    mask[3] = mask[:, 5] = -torch.inf
    compare_call(PLAIN, mask)
    mask[4] = torch.finfo(torch.float32).min
    q = PLAIN[0].clone().requires_grad_()
    out = ours(q, PLAIN[1], PLAIN[2], mask)
    out.sum().backward()
    assert q.grad is not None and q.grad.isfinite().all() and not q.grad[:, :, 3].any()
    assert not out[:, :, 3].any()
    torch.testing.assert_close(out[:, :, 4], PLAIN[2].mean(2))


def test_causality_with_a_mask_and_as_a_bias() -> None:
    q, k, v = PLAIN
    mask, ones = make_mask(20, 27), torch.ones(20, 27, dtype=torch.bool)
    torch.testing.assert_close(ours(q, k, v, mask, 0.0, True), theirs(q, k, v, mask.tril()))
    for bias, diagonal in ((causal_upper_left, 0), (causal_lower_right, 7)):
        torch.testing.assert_close(
            ours(q, k, v, bias(20, 27)), theirs(q, k, v, ones.tril(diagonal))
        )


def test_inputs_that_are_not_contiguous() -> None:
    fused, wide = make((2, 20, 2, 2))[0], torch.from_numpy(normal(1, 2, 2, 64, 20))
    q, k = (part.transpose(1, 2) for part in fused.unbind(2))
    compare_call([q, k, wide.mT[..., ::2]], make_mask(20, 20).T)


def test_bf16_and_autocast() -> None:
    narrow = [tensor.bfloat16() for tensor in PLAIN]
    compare_call(narrow, is_causal=True)
    with torch.autocast("cpu", torch.bfloat16):
        cast = ours(*PLAIN)
    torch.testing.assert_close(cast, ours(*narrow), rtol=0, atol=0)


def test_autograds_own_rules_hold() -> None:
    q, k = PLAIN[0].clone().requires_grad_(), PLAIN[1].clone()
    loss = ours(q, k, PLAIN[2]).sum()
    first, second = (torch.autograd.grad(loss, q, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    k += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        torch.testing.assert_close(ours(*PLAIN), theirs(*PLAIN))


class Layer(torch.nn.Module):
    def __init__(self, attend: Any) -> None:
        super().__init__()
        self.attend = attend

    def forward(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
        return 2 * self.attend(q + 1, k, v, is_causal=True, enable_gqa=True)


OTHER_VALUES = [1 - tensor.flip(2) for tensor in PLAIN]
OTHER_SIZES = make((3, 2, 23), (3, 2, 30), (3, 2, 30))


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_a_trace_computes(mode: Any) -> None:
    compare(make_fx(Layer(ours), tracing_mode=mode)(*PLAIN), Layer(theirs), OTHER_VALUES)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_and_takes_other_sizes(strict: bool) -> None:
    batch, queries, keys = torch.export.dims("batch", "queries", "keys")
    sizes = [{0: batch, 2: length} for length in (queries, keys, keys)]
    file = io.BytesIO()
    program = torch.export.export(Layer(ours), tuple(PLAIN), dynamic_shapes=sizes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    compare(torch.export.load(file).module(), Layer(theirs), OTHER_SIZES)


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_as_one_graph(dynamic: bool) -> None:
    torch.compiler.reset()
    compiled = torch.compile(Layer(ours), fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for inputs in (PLAIN, OTHER_VALUES, OTHER_SIZES):
        compare(compiled, Layer(theirs), inputs)


def test_every_kind_of_option_compiles() -> None:
    device, mask = attnkit.default_device(), make_mask(20, 27)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return attention(
            q, k, v, mask=mask, kv_lens=[27, 9], window=(-1, 7), offset=0, device=device
        )

    seen = mask.tril(7) & (torch.arange(27) < torch.tensor([27, 9]).view(2, 1, 1, 1))
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    compare(compiled, lambda q, k, v: theirs(q, k, v, seen), PLAIN)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 2, 20), {"sinks": torch.zeros(2, requires_grad=True)}),
        ((3, 20, 2), {"layout": "bshd"}),
        ((20, 2), {"cu_seqlens_q": [0, 3, 20]}),
    ],
)
def test_the_operators_rules_agree_with_what_it_does(shape: Shape, options: Any) -> None:
    inputs = [tensor.requires_grad_() for tensor in make(shape, shape, shape)]
    torch.library.opcheck(forward, (*inputs, True, *_order_options(options)))


def test_a_graph_names_its_own_device() -> None:
    devices = [attnkit.Device(attnkit.default_device().info.id)]
    traced = make_fx(lambda q, k, v: attention(q, k, v, device=devices[0]), tracing_mode="fake")
    graph = traced(*PLAIN)
    torch.testing.assert_close(graph(*PLAIN), theirs(*PLAIN))
    assert devices.pop().stats().plan_count == 1
    with pytest.raises(ValueError, match="not open"):
        graph(*PLAIN)


def test_derivatives_that_it_lacks_are_refused_and_never_0() -> None:
    q, k, v = PLAIN
    leaf = q.clone().requires_grad_()
    (first,) = torch.autograd.grad(ours(leaf, k, v).sum(), leaf, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        (first * leaf).sum().backward()
    graph = make_fx(lambda mask: ours(q, k, v, mask))(torch.zeros(20, 27))
    for function in (graph, lambda mask: ours(q, k, v, mask)):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(function, (torch.zeros(20, 27),), (torch.ones(20, 27),))
    slopes = make_fx(lambda one: attention(q, k, v, alibi_slopes=one))(torch.ones(2))
    with pytest.raises(NotImplementedError, match="or for slopes"):
        slopes(torch.ones(2, requires_grad=True)).sum().backward()


def test_options_may_be_numpys() -> None:
    lengths = np.array([9, 27], ">u2")[::-1]
    out = attention(*PLAIN, kv_lens=lengths, kv_len=np.int64(27), scale=np.float32(0.5))
    seen = torch.arange(27) < torch.tensor([27, 9]).view(2, 1, 1, 1)
    torch.testing.assert_close(out, theirs(*PLAIN, attn_mask=seen, scale=0.5))


def test_vmap() -> None:
    torch.testing.assert_close(torch.vmap(ours)(*PLAIN), theirs(*PLAIN))


def test_packed_sequences() -> None:
    q_lengths, k_lengths = [5, 0, 30, 1], [9, 2, 30, 4]
    starts = [torch.tensor([0, *lengths]).cumsum(0) for lengths in (q_lengths, k_lengths)]

    def one_by_one(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        outs = []
        for parts in zip(q.split(q_lengths), k.split(k_lengths), v.split(k_lengths), strict=True):
            queries, keys = len(parts[0]), len(parts[1])
            mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
            outs.append(theirs(*(part.transpose(0, 1) for part in parts), mask, enable_gqa=True))
        return torch.cat(outs, 1).transpose(0, 1)

    inputs = make((36, 4), (45, 2), (45, 2))
    compare(lambda q, k, v: packed_attention(q, k, v, *starts, causal=True), one_by_one, inputs)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"dropout_p": -1}, ValueError, "from 0 to 1"),
        ({"attn_mask": torch.zeros(27, dtype=torch.int64)}, TypeError, "int64"),
        ({"attn_mask": make_mask(3, 20, 27)}, ValueError, r"broadcast to \(2, 2, 20, 27\)"),
        ({"attn_mask": torch.zeros(27, device="meta")}, ValueError, "meta device"),
        ({"scale": "1"}, TypeError, "scale is '1'"),
        ({"scale": torch.ones((), requires_grad=True)}, NotImplementedError, "scale requires"),
        ({"query": PLAIN[0].double()}, TypeError, "float64"),
        ({"key": PLAIN[1].half()}, TypeError, "float16"),
        ({"query": make((2, 4, 20))[0]}, ValueError, "enable_gqa=True"),
        ({"query": make((2, 3, 20))[0], "enable_gqa": True}, ValueError, "must divide"),
        ({"query": make((3, 2, 20))[0]}, ValueError, "do not broadcast"),
        ({"query": torch.zeros(32)}, ValueError, "ranks 1, 4 and 4"),
        ({"value": PLAIN[0]}, ValueError, "v has length 20"),
    ],
)
def test_refusals(changes: Any, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        ours(**dict(zip(("query", "key", "value"), PLAIN, strict=True)) | changes)


@pytest.mark.parametrize("shape", [(20, 27), (2, 20, 27), (2, 1, 1, 27), (2, 2, 20, 27)])
def test_a_learned_mask(shape: Shape) -> None:
    compare(ours, theirs, [*PLAIN, torch.from_numpy(normal(9, *shape))])


def test_a_learned_mask_alone_gets_a_gradient_of_its_own_type() -> None:
    mask = torch.from_numpy(normal(9, 20, 27)).bfloat16().requires_grad_()
    exact = mask.detach().float().requires_grad_()
    ours(*PLAIN, mask).square().sum().backward()
    theirs(*PLAIN, exact).square().sum().backward()
    assert exact.grad is not None
    torch.testing.assert_close(mask.grad, exact.grad.bfloat16(), rtol=2**-7, atol=1e-5)


def test_dropout_drops_the_same_weights_in_both_passes() -> None:
    def dropping(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
        torch.manual_seed(5)
        return ours(q, k, v, dropout_p=0.25)

    identity = torch.eye(27, PLAIN[2].shape[-1]).expand(2, 2, -1, -1)
    kept = dropping(*PLAIN[:2], identity)[..., :27] > 0
    assert 0.7 < kept.float().mean() < 0.8
    scale = PLAIN[0].shape[-1] ** -0.5
    compare(dropping, lambda q, k, v: (q @ k.mT * scale).softmax(-1) * kept / 0.75 @ v, PLAIN)


@pytest.mark.parametrize("compiled", [False, True])
def test_dropout_draws_afresh_and_follows_the_seed(compiled: bool) -> None:
    def dropping() -> Any:
        return ours(*PLAIN, dropout_p=0.5)

    run = torch.compile(dropping, fullgraph=True, backend="aot_eager") if compiled else dropping
    torch.manual_seed(1)
    first, second = run(), run()
    torch.manual_seed(1)
    assert torch.equal(run(), first)
    assert not torch.equal(second, first)


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_survives_checkpointing(reentrant: bool) -> None:
    def twice(q: torch.Tensor) -> Any:
        return ours(ours(q, *PLAIN[1:], dropout_p=0.5), *PLAIN[1:], dropout_p=0.5)

    gradients = []
    for run in (twice, lambda q: checkpoint(twice, q, use_reentrant=reentrant)):
        torch.manual_seed(2)
        q = PLAIN[0].clone().requires_grad_()
        run(q).square().sum().backward()
        gradients.append(q.grad)
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_the_package_asks_for_a_seed_with_dropout() -> None:
    q, k, v = (tensor.numpy() for tensor in PLAIN)
    with pytest.raises(ValueError, match="dropout needs a seed"):
        attnkit.attention(q, k, v, dropout=0.1)
    named = attention(*PLAIN, dropout=0.1, seed=2**64 - 1).numpy()
    np.testing.assert_array_equal(named, attnkit.attention(q, k, v, dropout=0.1, seed=2**64 - 1))


@pytest.mark.parametrize("modules", ["attnkit.transformers", "attnkit, numpy, torch"])
def test_the_package_may_be_imported_first(modules: str) -> None:
    code = f"import {modules}; attnkit.Device('vulkan'); attnkit.Device('opencl')"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_package_alone_does_not_import_pytorch() -> None:
    code = "import sys, attnkit; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
