"""In-place and `out=` overloads, which follow from the lowering of the functional op."""

import pytest
import torch

import torch_xla.debug.metrics as met
from eager_check import check_program, check_same_error


def numbers(device, *shape, dtype=torch.float32):
    return (torch.arange(torch.Size(shape).numel()).view(shape) % 7 - 2).to(device, dtype)


def empty(device, dtype=torch.float32):
    return torch.empty(0, dtype=dtype, device=device)


def into_column(device):
    whole = numbers(device, 3, 4)
    torch.sum(numbers(device, 3, 5), 1, out=whole[:, 2])
    return whole


def into_an_empty_window(device):
    whole = numbers(device, 4)
    return torch.exp(numbers(device, 2, 3), out=whole[3:3]), whole


def beside_its_operand(part, other):
    def program(device):
        whole = numbers(device, 4, 6)
        whole[part].mul_(whole[other])
        return whole

    return program


def into_self(device):
    total = numbers(device, 3, 3)
    return torch.addmm(total, numbers(device, 3, 2), numbers(device, 2, 3), out=total)


def through_conjugate_and_negative_views(device):
    z = torch.arange(6.0).view(3, 2).to(device)
    z = torch.view_as_complex(z)
    other = z.clone()
    other.conj().copy_(z)
    z.conj().imag.copy_(numbers(device, 3))
    return z, other, other.conj().clone()


LOWERED = {
    "matmul": lambda d: torch.mm(numbers(d, 3, 4), numbers(d, 4, 2), out=numbers(d, 3, 2)),
    "transposed-out": lambda d: torch.mm(
        numbers(d, 3, 4), numbers(d, 4, 2), out=numbers(d, 2, 3).T
    ),
    "resized": lambda d: torch.mm(numbers(d, 3, 4), numbers(d, 4, 2), out=empty(d)),
    "resized-in-order": lambda d: torch.add(numbers(d, 3, 4).T, 1, out=empty(d)),
    "resized-and-cast": lambda d: torch.add(numbers(d, 3, 4).T, 1, out=empty(d, torch.float64)),
    "comparison-as-floats": lambda d: torch.lt(numbers(d, 5), 1, out=empty(d)),
    "sum-in-its-dtype": lambda d: torch.sum(
        torch.tensor([[2.0**24, 1, 1]]).to(d), 1, out=empty(d, torch.float64)
    ),
    "in-place-matmul": lambda d: numbers(d, 3, 3).addmm_(numbers(d, 3, 2), numbers(d, 2, 3)),
    "column": into_column,
    "empty-window": into_an_empty_window,
    "other-rows": beside_its_operand(slice(2), slice(2, 4)),
    "other-columns": beside_its_operand((..., slice(3)), (..., slice(3, 6))),
    "other-parity": beside_its_operand((..., slice(0, 6, 2)), (..., slice(1, 6, 2))),
    "self": into_self,
    "bits": through_conjugate_and_negative_views,
}


@pytest.mark.parametrize("name", LOWERED)
def test_a_writing_form_is_lowered(name):
    met.clear_counters()
    check_program(lambda device, sync: LOWERED[name](device), tolerance=1e-6)
    assert met.executed_fallback_ops() == []


def shifted(device):
    whole = numbers(device, 6)
    torch.exp(whole[:5], out=whole[1:])


def joined_into_a_part(device):
    part = numbers(device, 4)
    torch.cat([part[:2], part[2:]], out=part)


REFUSED = {
    "narrowing": lambda d: torch.exp(numbers(d, 3), out=empty(d, torch.int64)),
    "exact-pointwise": lambda d: torch.neg(numbers(d, 3), out=empty(d, torch.float64)),
    "exact-matmul": lambda d: torch.mm(
        numbers(d, 2, 2), numbers(d, 2, 2), out=empty(d, torch.float64)
    ),
    "growing-in-place": lambda d: numbers(d, 1, 3).add_(numbers(d, 2, 3)),
    "expanded": lambda d: torch.exp(numbers(d, 2, 3), out=numbers(d, 3).expand(2, 3)),
    "shifted": shifted,
    "joined-into-a-part": joined_into_a_part,
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_destination_gets_eagers_error(name):
    check_same_error(REFUSED[name])


def test_a_destination_of_another_shape_is_resized_with_one_warning(device):
    for _ in range(2):
        with pytest.warns(UserWarning, match="was resized") as caught:
            result = torch.exp(numbers(device, 2, 3), out=numbers(device, 4))
        assert len(caught) == 1
        torch.testing.assert_close(result.cpu(), numbers("cpu", 2, 3).exp())


def test_an_accepted_cast_does_not_let_a_lossy_one_through():
    def raise_to_fraction(device):
        x, out = numbers(device, 4, dtype=torch.int32), numbers(device, 4, dtype=torch.int64)
        torch.pow(x, 2, out=out)
        torch.pow(x, 2.5, out=out)

    check_same_error(raise_to_fraction)
