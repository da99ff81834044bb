import pytest
import torch
import torch.nn.functional as F

from eager_check import LAYOUTS, Case, check_against_eager

NAN, INF = float("nan"), float("inf")
EDGES = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 3.0, -3.0, 6.0, 1e-30, 100.0, -100.0] * 3)
WHOLE = torch.arange(-6, 6).view(3, 4)
MASK = WHOLE % 3 == 0
IMAGE = (2, 3, 5, 7)

UNARY = {
    "neg": torch.neg,
    "abs": torch.abs,
    "sign": torch.sign,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "erf": torch.erf,
    "sin": torch.sin,
    "cos": torch.cos,
    "floor": torch.floor,
    "isnan": torch.isnan,
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky-relu": lambda x: F.leaky_relu(x, 0.2),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu-tanh": lambda x: F.gelu(x, approximate="tanh"),
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "elu": F.elu,
    "elu-in-place": lambda x: F.selu(x * 1, inplace=True),
    "mish": F.mish,
    "softplus": lambda x: F.softplus(x, 2, 4),
    "log-sigmoid": F.logsigmoid,
    "hardshrink": F.hardshrink,
    "softshrink": F.softshrink,
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "from-one": lambda x: 1 - x,
    "clamp": lambda x: x.clamp(-1, 2),
    "clamp-below": lambda x: x.clamp(min=0.5),
}
ON_POSITIVES = {
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "log": torch.log,
    "log1p": torch.log1p,
    "reciprocal": torch.reciprocal,
    "power": lambda x: x**1.7,
    "inverse-square": lambda x: x**-2,
}
BINARY = {
    "add": torch.add,
    "add-alpha": lambda a, b: torch.add(a, b, alpha=-0.3),
    "sub-alpha": lambda a, b: torch.sub(a, b, alpha=2),
    "mul": torch.mul,
    "div": torch.div,
    "less": torch.lt,
    "at-least": torch.ge,
    "equal": torch.eq,
    "where": lambda a, b: torch.where(a > b, a, b),
    "addcmul": lambda a, b: torch.addcmul(a, a, b, value=0.5),
    "addcdiv": lambda a, b: torch.addcdiv(a, a, b, value=-2),
}

CASES = [
    *(Case(name, function, [IMAGE]) for name, function in UNARY.items()),
    *(Case(name, function, [IMAGE], values=(0.1, 4)) for name, function in ON_POSITIVES.items()),
    *(
        Case(f"{name}-edges", function, [EDGES])
        for name, function in (UNARY | ON_POSITIVES).items()
        # oneDNN's, which eager takes for some layouts, gives NaN for infinity.
        if name != "gelu"
    ),
    *(
        Case(f"{name}-{kind}", function, shapes, values=(0.5, 3))
        for name, function in BINARY.items()
        for kind, shapes in {
            "same": [IMAGE, IMAGE],
            "channels": [IMAGE, (3, 1, 1)],
            "outer": [(5, 1), (1, 67)],
            "ones": [(4, 1, 3, 1), (4, 1, 3, 1)],
            "no-axes": [(), (9,)],
        }.items()
    ),
    Case("maximum-edges", torch.maximum, [EDGES, EDGES.flip(0)]),
    Case("minimum-edges", torch.minimum, [EDGES, EDGES.flip(0)]),
    Case("silu-saturated", F.silu, [(33,)], values=(-200, 200)),
    Case("logit", torch.logit, [IMAGE], values=(0.01, 0.99)),
    *(
        Case(f"logit-eps-{eps}{kind}", lambda x, eps=eps: x.logit(eps), [x], values=(-0.5, 1.5))
        for eps in (None, -1.0, 0.0, 0.2)
        for kind, x in {"": IMAGE, "-edges": EDGES}.items()
    ),
    Case("logit-in-place", lambda x: x.clone().logit_(0.2), [IMAGE], values=(0, 1)),
    *(
        Case(f"glu-{dim}", lambda x, dim=dim: F.glu(x, dim), [(2, 4, 6, 8)])
        for dim in (0, 1, 2, -1)
    ),
    Case("glu-vector", F.glu, [(2,)]),
    Case("glu-ones", lambda x: F.glu(x, 1), [(1, 2, 1, 5)]),
    Case("glu-expanded", lambda x: F.glu(x.expand(3, 4, 6), 1), [(3, 1, 6)]),
    Case("glu-saturated", F.glu, [(3, 34)], values=(-200, 200)),
    Case("glu-edges", F.glu, [torch.cartesian_prod(EDGES, EDGES)]),
    Case("prelu", F.prelu, [IMAGE, (3,)]),
    Case("log-add-exp", torch.logaddexp, [IMAGE, (7,)]),
    Case("log-add-exp-edges", torch.logaddexp, [EDGES[:, None], EDGES]),
    Case("lerp", torch.lerp, [(40,), (40,), (40,)]),
    Case("lerp-by-number", lambda a, b: a.lerp(b, 0.7), [IMAGE, IMAGE]),
    Case("power-of-number", lambda x: (0.9**x.mT, 1 ** (x / 0), 2 ** x.sum().tanh()), [IMAGE]),
    Case("lerp-near", lambda a, b: a.clone().lerp_(b, 0.1), [IMAGE, IMAGE]),
    Case("lerp-far", lambda a, b: a.clone().lerp_(b, 0.9), [IMAGE, IMAGE]),
    Case("in-place", lambda a, b: a.clone().mul_(b).add_(b, alpha=3).relu_(), [IMAGE, (7,)]),
    Case("integers", lambda a: (a * a - a + 3).abs().clamp(max=20), [WHOLE]),
    Case("integers-wrap", lambda a: a * (2**62 + 1), [WHOLE]),
    Case("integers-divide", lambda a: a / 4, [WHOLE]),
    Case("integers-by-floats", torch.mul, [WHOLE, (3, 4)]),
    Case("masks", lambda m: (~m | m, m & ~m, m * 2.5, m + 1), [MASK]),
    Case("masked-fill", lambda x, m: x.masked_fill(m, -INF), [(2, 3, 4), MASK]),
    Case("host-number", lambda x: x * torch.tensor(2.5), [(5,)]),
    Case("casts", lambda x: (x.long(), x.int(), x.bool(), x.abs().byte().float()), [(70,)]),
    Case("long-chain", lambda x: sum(x * k for k in range(100)), [(3, 50)]),
    Case("threads", lambda a, b: (a * b).tanh() + b, [(300, 517), (517,)]),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_eager(case, layout):
    check_against_eager(case, layout)


KEEP_OR_MAKE_ZEROS = UNARY | {
    "sqrt": torch.sqrt,
    "log1p": torch.log1p,
    "clamp-from-zero": lambda x: x.clamp(min=0),
    "clamp-to-zero": lambda x: x.clamp(max=0),
    "clamp-to-minus-zero": lambda x: x.clamp(-0.0, 0.0),
    "clamp-min": lambda x: x.clamp_min(0),
    "clamp-max": lambda x: x.clamp_max(-0.0),
}


@pytest.mark.parametrize("length", [6, 192])
@pytest.mark.parametrize("name", KEEP_OR_MAKE_ZEROS)
def test_zeros_have_eagers_signs(device, name, length):
    x = torch.tensor([0.0, -0.0, 20, -20, 1, -1]).repeat(length // 6)
    # oneDNN's gelu gives zeros of one sign with AVX2 and of the other with AVX-512.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        want, got = (KEEP_OR_MAKE_ZEROS[name](each).cpu() for each in (x, x.to(device)))
    is_zero = (want == 0) & ((x == 0) | (got == 0))
    assert torch.equal(got[is_zero].signbit(), want[is_zero].signbit())


@pytest.mark.parametrize("name", ["erf", "tanh", "expm1", "sin", "silu", "gelu"])
def test_small_arguments_keep_their_digits(device, name):
    x = torch.logspace(-30, -1, 59) * torch.tensor([[1], [-1]])
    got = UNARY[name](x.to(device)).cpu().double()
    torch.testing.assert_close(got, UNARY[name](x.double()), rtol=1e-6, atol=0)
