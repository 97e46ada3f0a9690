"""The two parsers of text that users control, on seeded noise and on very long values."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuprobe
from gpuprobe._quantities import parse_size
from gpuprobe.visible import Gpu, Slice, translate

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=1000)
GPUS = [
    Gpu(0, "GPU-aa"),
    Gpu(1, "GPU-ab", [Slice(0, "MIG-c", 1, 0), Slice(1, "MIG-d", 2, 0)]),
    Gpu(2, ""),
    Gpu(3, "GPU-e", []),
]


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=1), max_size=12).map("".join)


@pytest.mark.slow
@seeded
@given(
    made_of("0", "1", "2", "3", ",", ",", "-", " ", "GPU-", "MIG-", "a", "b", "c", "d", "/1/0"),
    st.sampled_from([535, 580]),
)
def test_any_visible_list_gives_distinct_usable_devices(value, driver):
    result = translate(value, GPUS, driver)
    known = [place for place in result.devices if not isinstance(place, str)]
    assert len(set(result.devices)) == len(result.devices)
    assert set(known) <= {0, 2, (1, 0), (1, 1)}
    assert result.devices or result.problem or not value


@pytest.mark.slow
@seeded
@given(made_of("0", "7", "40", ".", " ", "G", "i", "B", "k", "-", "e", "_", "²"))
def test_any_text_is_a_size_or_a_value_error(text):
    try:
        size = parse_size(text)
    except ValueError as error:
        assert "40GiB" in str(error)
    else:
        assert size >= Fraction("".join(c for c in text if c in "0123456789.").rstrip(".") or "0")
        assert type(size) is int


@pytest.mark.timeout(60)  # Linear work takes milliseconds. This catches work that is not linear.
@pytest.mark.parametrize("piece", ["0", "9", "0,", " ", ",", "GPU-", "GPU-x,", "1.", "é"])
def test_100_kilobytes(gpu_sim, visible, piece):
    value = piece * (100_000 // len(piece.encode()))
    visible(value)
    assert gpuprobe.device_count() == (piece in ("0", "1."))
    with pytest.raises(gpuprobe.DeviceNotFoundError) as no_device:
        gpuprobe.get_free_memory_bytes(1)
    with pytest.raises(ValueError, match="40GiB") as no_size:
        parse_size(value)
    assert max(len(str(no_device.value)), len(str(no_size.value))) < 2000
