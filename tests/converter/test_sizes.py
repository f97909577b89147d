"""The arithmetic of symbolic sizes simplifies, and uses what it has been told."""

import pytest

from convfuzz.converter.sizes import forms
from convfuzz.converter.sizes.arithmetic import (
    SIZE,
    Sym,
    assume,
    bounds_of,
    broadcast_size,
    ceil_div,
    equals,
    form_of,
    greatest,
    least,
    same,
    unknown,
)


@pytest.fixture
def sizes():
    with forms.fresh_scope():
        yield [unknown(name, SIZE) for name in "abc"]


def test_products_and_quotients_cancel(sizes):
    a, b, c = sizes

    assert equals(a * (b + c) * 576 // ((c + b) * 64 * a), 9)
    assert same((a * b + a * c) // a, b + c)
    assert equals(a * b * 6 % (3 * b), 0)
    assert isinstance((a * b + 1) // a, Sym)


def test_a_row_of_strides_is_one_quotient_with_bounds_within_int64(sizes):
    length = size = sizes[0]
    for _ in range(7):
        size = (size - 3) // 2 + 1

    assert same(size, (length - 127) // 128)
    for _ in range(100):
        size = size * size + 1
    assert max(map(abs, bounds_of(size))) <= 2**64
    assert len(form_of(size).atoms) == 2


def test_equal_sizes_have_one_form(sizes):
    a, b, _ = sizes

    assert same(ceil_div(a, 2), (a - 1) // 2 + 1)
    assert same(least(a, b), least(b, a))
    assert same(greatest(a - least(a, b), 0), a - least(a, b))


def test_a_size_stays_as_it_is_when_it_meets_its_mask_again(sizes):
    a, b, _ = sizes
    met = broadcast_size(a, b)

    assert not same(met, a)
    assert same(broadcast_size(broadcast_size(b, met), a), met)


def test_what_is_assumed_needs_no_second_check(sizes):
    a, b, c = sizes
    assert isinstance(a > 0, Sym)

    assume((a * b != 0) & (c + 2 == a + 2) & (b < 10))

    assert equals((a > 0) & (b > 0) & (c > 0) & (2 * b <= 18), 1)
    assert same(a * b, b * c)
    assert isinstance(b < 9, Sym)


def test_a_size_that_is_known_to_be_a_multiple_can_be_divided_twice(sizes):
    a = sizes[0]
    third = a // 3
    assume(a == 3 * third)

    assert same(third // 2, a // 6)
