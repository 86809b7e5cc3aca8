"""Each lowered operation against torch, on random layouts and at every vector width."""

import math
import random
import zlib
from functools import partial

import pytest
import torch
from torch.nn import functional

from rlkit.execution.native.decompositions import FROM_TORCH, OWN
from rlkit.execution.native.pointwise import ARITHMETIC, TESTS
from rlkit.execution.native.rules import RULES
from rlkit.execution.recording import Recording
from tests.execution.compiled import VECTORS, assert_like_torch, compiled, results_of, with_gradient
from tests.execution.layers import LAYERS, layer_case

F32, F64, I64, I32, U8, BOOL = (
    *(torch.float32, torch.float64),
    *(torch.int64, torch.int32, torch.uint8, torch.bool),
)
FLOATS, NUMBERS, ALL = [F32, F32, F64], [F32, F64, I64, I32], [F32, F64, I64, I32, U8, BOOL]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 90.0, -110.0, 1e-20, 3e30]


class Draws(random.Random):
    def __init__(self, name):
        super().__init__(zlib.crc32(name.encode()))
        self.torch = torch.Generator().manual_seed(self.randrange(2**31))

    def shape(self, least=0, most=3):
        sizes = [self.choice([1, 2, 3, 5, 8]) for _ in range(self.randint(least, most))]
        if sizes:
            sizes[self.randrange(len(sizes))] = self.choice([4, 7, 16, 19, 33, 70])
        return sizes

    def tensor(self, shape, dtype=F32, special=0.0, may_repeat=True):
        """Its axes are in any order in memory, with gaps, and now and then with a stride of 0."""
        order = list(range(len(shape)))
        if self.random() < 0.4:
            self.shuffle(order)
        steps = [self.choice([1, 1, 1, 2, 3]) for _ in shape]
        room = [shape[axis] * steps[axis] for axis in order]
        values = 3 * torch.randn(room, generator=self.torch, dtype=F64)
        if dtype.is_floating_point:
            picks = torch.randint(len(SPECIAL), room, generator=self.torch)
            is_special = torch.rand(room, generator=self.torch) < special
            values = torch.tensor(SPECIAL, dtype=F64)[picks].where(is_special, values)
        values = values > 0 if dtype == BOOL else values.abs() if dtype == U8 else values
        x = values.to(dtype).permute([order.index(axis) for axis in range(len(shape))])
        x = x[tuple(slice(None, None, step) for step in steps)]
        if may_repeat and shape and all(shape) and self.random() < 0.15:
            x = x.narrow(self.randrange(len(shape)), 0, 1).expand(shape)
        return x

    def broadcastable(self, shape):
        return [self.choice([n, n, 1]) for n in shape[self.choice([0, 0, 1]) :]]

    def index(self, shape, size):
        return torch.randint(size, shape, generator=self.torch)


UNARY = [
    *("neg", "abs", "sign", "sgn", "reciprocal", "sqrt", "rsqrt", "sin", "cos", "exp", "expm1"),
    *("log", "log1p", "atanh", "floor", "ceil", "trunc", "round", "tanh", "sigmoid", "relu"),
    *("isnan", "logical_not", "square", "isinf", "isposinf", "isneginf", "tan", "asin", "acos"),
    *("atan", "exp2", "log2", "log10", "nan_to_num"),
]
BINARY = [
    *("add", "sub", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"),
    *("logical_and", "logical_or", "logical_xor", "clamp_min", "clamp_max"),
]
POINTWISE = {
    **{name: (getattr(torch, name), [FLOATS]) for name in UNARY},
    **{name: (getattr(torch, name), [NUMBERS, NUMBERS]) for name in BINARY},
    "integer unary": (lambda x: (-x, x.abs(), x.sign(), ~x, x.exp(), x / 2), [[I64, I32]]),
    "shifts": (lambda x: (x >> 1, x >> 41, (x * 0x5851F42D4C957F2D) >> 30), [[I64]]),
    "bits": (lambda x, y: (x & y, x | y, x ^ y, ~x, x + y, x * y, x < y), [[I64, U8, BOOL]] * 2),
    "floor division": (
        lambda x: (x // 3, x % 3, x.div(2, rounding_mode="trunc")),
        [[I64, I32, U8]],
    ),
    "float remainder": (lambda x: x.clamp(-50, 50) % 1.25, [FLOATS]),
    "float division": (
        lambda x: (
            x.clamp(-50, 50) // 1.25,
            x.div(0.7, rounding_mode="trunc"),
            x.clamp(-9, 9).fmod(2),
        ),
        [FLOATS],
    ),
    "hyperbolic": (lambda x: (x.clamp(-50, 50).sinh(), x.clamp(-50, 50).cosh()), [FLOATS]),
    "of two floats": (lambda x, y: (x.atan2(y), x.copysign(y), x.xlogy(y)), [[F32]] * 2),
    "special": (
        lambda x: (x.erf(), x.erfc(), x.erfinv(), x.lgamma(), x.digamma(), x.abs().polygamma(1)),
        [[F32]],
    ),
    "scalars": (lambda x: (1 - x, x * 0.1, 2 / x, x.add(x, alpha=3), x > 0.3), [NUMBERS]),
    "powers": (lambda x: tuple(x**n for n in (1, 2, 3, -1, -2, 1.7)), [FLOATS]),
    "roots": (lambda x: (x.abs() ** 0.5, x.abs() ** -0.5, 0.9**x), [FLOATS]),
    "addcmul": (lambda x, y, z: x.addcmul(y.tanh(), z, value=0.3), [FLOATS] * 3),
    "addcdiv": (lambda x, y, z: x.addcdiv(y.tanh(), z, value=-2), [FLOATS] * 3),
    "lerp": (lambda x, y: (x.lerp(y.tanh(), 0.1), x.tanh().lerp(y.tanh(), y.sin())), [[F32]] * 2),
    "clamp": (lambda x, y: (x.clamp(-1, 2), x.clamp(max=0.3), x.clamp(y, y + 1)), [FLOATS] * 2),
    "where": (lambda m, x, y: (x.where(m, y), torch.where(m, x, 2)), [[BOOL], ALL, ALL]),
    "masked_fill": (lambda x, m: x.masked_fill(m, 3), [NUMBERS, [BOOL]]),
    "casts": (
        lambda x: tuple(x.clamp(0, 99).ceil().where(x == x, 1).to(t) for t in ALL),
        [NUMBERS],
    ),
    "casts of bytes": (lambda x: tuple(x.to(t).clone() for t in ALL), [[U8, BOOL]]),
    "hardtanh": (functional.hardtanh, [FLOATS]),
}
ACTIVATIONS = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "elu": lambda x: functional.elu(x, 0.7),
    "elu in place": lambda x: functional.elu(x.clone(), inplace=True),
    "selu": functional.selu,
    "gelu": functional.gelu,
    "tanh gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "mish": functional.mish,
    "softplus": lambda x: functional.softplus(x, beta=2, threshold=5),
}


@pytest.mark.parametrize("name", POINTWISE)
def test_a_pointwise_operation_gives_what_torch_gives(name):
    draw, (function, dtypes) = Draws(name), POINTWISE[name]
    for vectors in VECTORS:
        shape = draw.shape()
        shapes = [shape, *(draw.broadcastable(shape) for _ in dtypes[1:])]
        inputs = [draw.tensor(s, draw.choice(t), 0.2) for s, t in zip(shapes, dtypes, strict=True)]
        assert_like_torch(function, inputs, vectors=vectors)
    assert_like_torch(function, [draw.tensor([3, 0], choices[0]) for choices in dtypes])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_and_its_gradient_give_what_torch_gives(name):
    draw = Draws(name)
    for vectors in VECTORS:
        x = draw.tensor(draw.shape())
        assert_like_torch(with_gradient(ACTIVATIONS[name]), [x], vectors=vectors)
    (result,), _ = results_of(ACTIVATIONS[name], [torch.tensor([math.nan, 200.0, -200.0])])
    expected = ACTIVATIONS[name](torch.tensor([math.nan, 200.0, -200.0]))
    torch.testing.assert_close(result, expected, equal_nan=True)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "atanh"])
def test_a_function_is_accurate_to_a_few_roundings_over_its_whole_range(name):
    sizes = torch.logspace(-30, 37, 20_001)
    x = torch.cat([sizes, -sizes, torch.linspace(-87, 88, 20_001), torch.linspace(-1, 1, 20_001)])
    (result,), _ = results_of(getattr(torch, name), [x])
    exact = getattr(torch, name)(x.double()).float()
    torch.testing.assert_close(result, exact, rtol=6e-7, atol=2e-38, equal_nan=True)


@pytest.mark.parametrize("name", ["erf", "erfc", "erfinv", "lgamma", "digamma", "trigamma"])
def test_a_special_function_is_accurate_over_its_whole_range(name):
    function = (lambda x: x.polygamma(1)) if name == "trigamma" else getattr(torch, name)
    sizes = torch.logspace(-15, 30, 5001)
    x = torch.cat(
        [sizes, torch.linspace(-1, 1, 5000), torch.linspace(-8.99, 9, 5000), 1 - sizes[:1700]]
    )
    x = x[(x > 0) | (x != x.round())]
    (result,), _ = results_of(function, [x])
    near_a_root = 4e-6 if "gamma" in name else 1e-37
    exact = function(x.double()).float()
    torch.testing.assert_close(result, exact, rtol=6e-6, atol=near_a_root, equal_nan=True)


def test_tanh_is_rounded_as_torchs_where_it_nears_one():
    def log_slope(u):
        return (1 - u.tanh() ** 2 + 1e-6).log()

    u = torch.cat([torch.arange(5.125, 12, 0.25), torch.tensor([30, 1e30, math.inf])])
    u = u[u.tanh() == u.double().tanh().float()]  # on ARM, torch's own reaches 1 early, at 8.67
    assert len(u) >= 30
    assert_like_torch(with_gradient(log_slope), [torch.cat([u, -u])], 2e-3)
    weight = torch.ones(1, 1)
    (hidden,), _ = results_of(lambda x: x.tanh() @ weight, [u[u > 9.5, None]])
    assert hidden.eq(1).all()


def test_denormal_results_are_kept():
    def function(mask, x):
        shares = torch.stack([x, 0 * x]).softmax(0)
        return (
            (mask + 1e-45).log(),
            x.exp().log(),
            shares.log(),
            (x.exp()[None] @ mask[:, None]) > 0,
        )

    assert_like_torch(function, [torch.tensor([0.0, 1, 0]), torch.tensor([-90.0, -92, -200])])


def test_state_that_decays_in_place_reaches_zero():
    first, second, grad = torch.ones(3), torch.ones(3), torch.zeros(3)
    program = compiled(lambda: (first.lerp_(grad, 0.1), second.mul_(0.9).addcmul_(grad, grad)))
    program(1000)
    assert first.tolist() == second.tolist() == [0, 0, 0]


REDUCTIONS = {
    "sum": (lambda x, d: (x.sum(d), x.sum(), x.sum(d, keepdim=True)), ALL),
    "sum of two axes": (lambda x, d: x[None].sum((0, d % x.ndim + 1)), ALL),
    "mean": (lambda x, d: (x.mean(d), x.mean()), FLOATS),
    "extremes": (lambda x, d: (x.amax(d), x.amin(d), x.max(), x.min()), ALL),
    "indices": (lambda x, d: (*x.max(d), *x.min(d), x.argmax(d), x.argmin(d)), NUMBERS),
    "index in all": (lambda x, d: x.argmax(), NUMBERS),
    "truth": (lambda x, d: (x.any(d), x.all(d), x.any(), x.all()), ALL),
    "spread": (lambda x, d: (x.var(d, correction=0), x[None].expand(2, *x.shape).std()), FLOATS),
    "norm": (lambda x, d: (x.norm(dim=d), x.norm()), FLOATS),
    "cumsum": (lambda x, d: x.narrow(d, 0, min(9, x.shape[d])).cumsum(d), ALL),
    "products": (
        lambda x, d: (x.sign().prod(d), x.narrow(d, 0, min(5, x.shape[d])).cumprod(d)),
        NUMBERS,
    ),
    "other norms": (lambda x, d: (x.norm(1, d), x.norm(math.inf, d)), FLOATS),
    "logsumexp": (lambda x, d: (x.logsumexp(d), x.logsumexp(d, keepdim=True)), FLOATS),
    "sort": (
        lambda x, d: (*x.sort(dim=d, stable=True), *x.sort(dim=d, descending=True, stable=True)),
        NUMBERS,
    ),
    "topk": (
        lambda x, d: (x.topk(1, d).values, x.topk(x.shape[d], d, largest=False).values),
        NUMBERS,
    ),
    "rearranged": (
        lambda x, d: (
            x.flip(d),
            x.flip(list(range(x.ndim))),
            x.roll(2, d),
            x.repeat(2, *[3] * x.ndim),
        ),
        ALL,
    ),
    "softmax": (lambda x, d: (x.softmax(d), x.log_softmax(d)), FLOATS),
    "safe softmax": (torch.ops.aten._safe_softmax, FLOATS),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_gives_what_torch_gives(name):
    draw, (function, dtypes) = Draws(name), REDUCTIONS[name]
    for special in (0, 0.03):
        for vectors in VECTORS:
            x = draw.tensor(draw.shape(least=1), draw.choice(dtypes), special)
            x = x.clamp(max=1e3).where(x != math.inf, x) if special and dtypes is FLOATS else x
            dim = draw.randrange(-x.ndim, x.ndim)
            assert_like_torch(lambda x, dim=dim: function(x, dim), [x], 1e-4, vectors=vectors)


def test_a_reduction_of_nothing_gives_what_torch_gives():
    empty = torch.zeros(0, 3)
    assert_like_torch(lambda x: (x.sum(0), x.mean(), x.all()), [empty], is_lowered=False)


def test_a_long_sum_is_as_accurate_as_torchs():
    x = torch.rand(3_000_000, generator=torch.Generator().manual_seed(0))
    (total,), _ = results_of(torch.sum, [x])
    assert total.item() == pytest.approx(x.double().sum().item(), rel=2e-7)


def penalty(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0].square() / 1000


DIFFERENTIATED = {
    "softmax": lambda x: x.softmax(0) + x.log_softmax(-1),
    "layer norm": lambda x: functional.layer_norm(x, x.shape[-1:], x[0].cos(), x[1].sin()),
    "plain layer norm": lambda x: functional.layer_norm(x, x.shape),
    "penalty through abs": lambda x: penalty(x.abs() ** 3 + x.sgn() * x, x),
    "penalty through a norm": lambda x: penalty(x.abs().amax(1) * x.abs().sum(), x),
    "slices": lambda x: x[1:, ::2].sum(0) + x[-1, ::2] + x[:, 1].sum(),
    "cat": lambda x: torch.cat([x, x[:, :0], x[:, 1:] * 2], 1),
    "stack": lambda x: torch.stack([*x.unbind(0)[:2], x[0] * 3], -1),
}


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_a_gradient_gives_what_torch_gives(name):
    draw = Draws(name)
    for vectors in VECTORS:
        x = draw.tensor([draw.randint(2, 20), draw.randint(5, 40)], may_repeat=False)
        assert_like_torch(with_gradient(DIFFERENTIATED[name]), [x], 1e-4, vectors=vectors)


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients_give_what_torch_gives(name):
    function, inputs = layer_case(name)
    has_tiles = "convolution" in name
    for vectors in VECTORS if has_tiles else [Draws(name).choice(VECTORS)]:
        assert_like_torch(function, inputs, 1e-4, vectors=vectors)


def test_pooling_picks_torchs_element_among_ties_and_nan():
    x = torch.zeros(2, 3, 6, 7)
    x[0, 0], x[0, 1, 2, 3], x[1, 1, 4:, 5] = -math.inf, math.nan, math.nan
    assert_like_torch(lambda x: functional.max_pool2d(x, 3, 2, 1, return_indices=True), [x])


def making(x):
    made = [torch.zeros(3), torch.ones(2, 2), torch.full((2,), 0.3), torch.scalar_tensor(4)]
    made += [torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 7), x.new_full((5,), 2)]
    made += [x.new_zeros(2), x.new_ones(1), torch.arange(19), torch.arange(1, 4, 0.25)]
    blanks = [torch.empty(3), torch.empty_like(x), x.new_empty(4), torch.empty_strided([2], [2])]
    blanks += [x.new_empty_strided([2], [1]).zero_(), torch.tensor([1.0, 2.0]).mul_(2)]
    return *made, *(blank.fill_(1) for blank in blanks), torch.empty_like(x).copy_(x[0])


def test_made_tensors_are_those_that_torch_makes():
    for vectors in VECTORS:
        assert_like_torch(making, [Draws("made").tensor([3, 21])], vectors=vectors)


INDEXING = {
    "gather": lambda x, i, y: x.gather(0, i[:, None].expand(y.shape)),
    "gather along rows": lambda x, i, y: y.gather(1, (i % y.shape[1])[:, None]),
    "index_select": lambda x, i, y: (x.index_select(0, i), x.T.index_select(1, i)),
    "index": lambda x, i, y: (x[i], x[i - len(x)], x[i[:, None], i % x.shape[1]], x.T[:, i]),
    "index apart": lambda x, i, y: x[:, None].expand(-1, 3, -1)[i, :, i % x.shape[1]],
    "embedding": lambda x, i, y: functional.embedding(i, x),
    "scatter": lambda x, i, y: y.scatter(1, (i % y.shape[1])[:, None], 5),
    "scatter_add": lambda x, i, y: x.scatter_add(0, i[:, None].expand(y.shape), y),
    "one index for all": lambda x, i, y: (
        x.scatter_add(0, i[:1, None].expand(y.shape), y),
        y.scatter_add(1, (i % y.shape[1])[:, None].expand(y.shape), y),
        x.index_add(0, i[:1].expand(len(y)), y),
        x.index_put([i[:1].expand(len(y))], y, True),
    ),
    "index_add": lambda x, i, y: x.index_add(0, i, y),
    "index_copy": lambda x, i, y: x.index_copy(0, i[:1], y[:1]),
    "index_put": lambda x, i, y: (x.index_put([i], y, True), x.index_put([i], y[0])),
}


@pytest.mark.parametrize("name", INDEXING)
def test_indexing_gives_what_torch_gives(name):
    draw = Draws(name)
    for vectors in VECTORS:
        rows, picks, width = draw.randint(1, 9), draw.randint(1, 40), draw.choice([1, 3, 17, 80])
        dtype = draw.choice(ALL)
        x, y = (draw.tensor([n, width], dtype, may_repeat=False) for n in (rows, picks))
        assert_like_torch(INDEXING[name], [x, draw.index([picks], rows), y], vectors=vectors)


def test_the_gradient_of_indexing_gives_what_torch_gives():
    draw = Draws("indexing")
    function = with_gradient(lambda x, i: x[i] * x.index_select(0, i) + x.gather(0, i[:, None]))
    assert_like_torch(function, [draw.tensor([6, 18]), draw.index([25], 6)])


@pytest.mark.parametrize("name", ["gather", "index_select", "index", "scatter_add", "index_put"])
@pytest.mark.parametrize("bad", [5, -11, 2**40])
def test_a_bad_index_raises_and_names_the_line(name, bad):
    x, index, y, results = torch.ones(5, 3), torch.zeros(20, dtype=I64), torch.ones(20, 3), []
    program = compiled(lambda: results.append(INDEXING[name](x, index, y)))
    index[17] = bad
    with pytest.raises(IndexError, match=r"out of range, at .*test_operations\.py, line \d+"):
        program()


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("seed", range(12))
def test_a_product_gives_what_torch_gives(seed):
    draw, sizes = Draws(f"product {seed}"), [1, 2, 5, 12, 16, 31, 64, 70, 300]
    for vectors in VECTORS:
        rows, depth, columns = (draw.choice(sizes) for _ in range(3))
        rows, dtype = 1000 if seed == 0 else rows, draw.choice(FLOATS)
        batch = [draw.choice([1, 3])] if seed % 3 == 0 else []
        left, right = (draw.tensor([*batch, *s], dtype) for s in ([rows, depth], [depth, columns]))
        if seed % 2:  # as a linear layer has them
            left, right = left.contiguous(), right.mT.contiguous().mT
        addend = draw.tensor(draw.broadcastable([rows, columns]), dtype)
        add, multiply = (torch.baddbmm, torch.bmm) if batch else (torch.addmm, torch.mm)

        def function(a, b, c, add=add, multiply=multiply):
            return add(c, a, b), multiply(a, b) + multiply(a, b * 2)

        assert_like_torch(function, [left, right, addend], 2e-3, vectors=vectors)


@pytest.mark.parametrize("vectors", VECTORS)
def test_a_one_hot_input_gives_the_same_bits_whether_or_not_its_zeros_are_skipped(vectors):
    def layer(x, weight, bias, grad):
        return functional.linear(x, weight, bias), grad.T @ x

    draw = Draws("one-hot")
    x = functional.one_hot(draw.index([30], 193), 193) * draw.tensor([30, 1])
    x[20], x[21, 192] = 1, 2
    weight, bias, grad = (draw.tensor(n).contiguous() for n in ([19, 193], [19], [30, 19]))
    grad[:8] = 0
    dense = torch.cat([torch.ones(8, 193), x[8:]])
    assert_like_torch(layer, [x, weight, bias, grad], 1e-4, vectors=vectors)
    (quick, quick_grad), (slow, slow_grad) = (
        results_of(layer, [each, weight, bias, grad], vectors=vectors)[0] for each in (x, dense)
    )
    assert torch.equal(quick[8:], slow[8:])
    assert torch.equal(quick_grad, slow_grad)
    grad[0] = weight[:, 0] = math.nan  # which shows that the zeros were indeed skipped
    for result in results_of(layer, [x, weight, bias, grad], vectors=vectors)[0]:
        assert 0 < result.isnan().float().mean() < 0.2


def test_bfloat16_is_rounded_as_torch_rounds_it():
    x = torch.cat([torch.tensor([*SPECIAL, 3.4e38, 1e-40]), 1 + torch.arange(600) / 512])
    assert_like_torch(lambda x: (x.bfloat16(), x.bfloat16().mul_(3).float()), [x], 0)


@pytest.mark.parametrize("has_instructions", [False, True])
def test_only_large_bfloat16_products_go_to_a_processor_that_has_them(
    has_instructions, monkeypatch
):
    def network(x, kernel, weight):
        with torch.autocast("cpu", torch.bfloat16):
            features = functional.conv2d(x, kernel).tanh().mean((2, 3))
            return functional.linear(features, weight).float()

    monkeypatch.setattr("rlkit.execution.native.lowering.multiplies_bf16", lambda: has_instructions)
    torch.manual_seed(0)
    inputs = [torch.randn(16, 8, 18, 18), torch.randn(32, 8, 3, 3) / 9, torch.randn(3, 32)]
    actual, program = results_of(with_gradient(network), inputs)
    for ours, theirs in zip(actual, with_gradient(network)(*inputs), strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()
    reasons = [call.reason for call in program.left_to_torch()]
    assert reasons == ["faster in oneDNN"] * 2 * has_instructions


def test_nan_and_infinity_spread_through_a_product():
    left, right = torch.ones(7, 20), torch.zeros(20, 19)
    left[2, 3], left[4, 19], right[5, 18] = math.nan, math.inf, 1
    assert_like_torch(torch.mm, [left, right])


def shifted_sum(x):
    x = x.clone()
    x[1:] += x[:-1].clone()
    x[:, ::2] *= x[:, 1::2]
    x[0] = x[-1]
    return x, x.T.clone().add_(1).T + x


def overwritten(x):
    y = x * 2
    before = y + 1
    y.sub_(y.mean(0))
    y[:3].zero_()
    return before * y, y.view(-1)[5:].exp()


def reread(x):
    square = x[:6, :6].clone()
    turned = square.T * 1
    square += 1
    return square + turned, square.addmm_(turned, turned)


@pytest.mark.parametrize("function", [shifted_sum, overwritten, reread])
def test_writes_through_views_keep_their_order(function):
    for vectors in VECTORS:
        assert_like_torch(function, [Draws("alias").tensor([9, 22]).contiguous()], vectors=vectors)


def test_a_probability_out_of_range_raises_torchs_own_error():
    x, results = torch.full((5,), 0.5), []
    program = compiled(lambda: results.append(functional.binary_cross_entropy(x, x.round())))
    x[3] = 1.2
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        program()


@pytest.mark.slow
def test_every_rule_is_exercised_above():
    seen = set()
    draw = Draws("all")
    x, index, y = draw.tensor([6, 8]), draw.index([6], 6), draw.tensor([6, 8])

    def everything():
        functional.binary_cross_entropy(x.sigmoid(), y.sigmoid())
        for function, dtypes in POINTWISE.values():
            function(*(x.to(choices[0]) for choices in dtypes))
        for function in (*ACTIVATIONS.values(), *DIFFERENTIATED.values()):
            with_gradient(function)(x)
        for function, _ in REDUCTIONS.values():
            function(x, 0)
        for function in INDEXING.values():
            function(x, index, y)
        with_gradient(lambda x: x[index])(x)
        making(x)
        x.addmm(x[:, :6], x), x @ x.T, x[None].baddbmm(x[None, :, :6], x[None]), x[None] @ x.T[None]

    for operation in Recording(everything).operations:
        name = operation.operator.overloadpacket.__name__
        seen.add(name if name.endswith("__") else name.removesuffix("_"))
    for name in LAYERS:
        function, inputs = layer_case(name)
        seen |= {
            x.operator.overloadpacket.__name__
            for x in Recording(partial(function, *inputs)).operations
        }
    only_in_decompositions = {"_unsafe_index", "_unsafe_index_put"}
    assert {*RULES, *ARITHMETIC, *TESTS, *OWN, *FROM_TORCH} - seen == only_in_decompositions
