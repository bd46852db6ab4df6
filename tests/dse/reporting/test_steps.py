import pytest

from dse.reporting.steps import beyond


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("sram_kib", (64, 128, 256), 512),
        ("sram_kib", (256, 128, 64), 32),
        ("dram_gb_s", (4.0, 8.0, 12.0), 16),
        ("dram_gb_s", (12.0, 8.0, 4.0), 2),
        ("cores", (3, 2, 1), None),
        ("cores", (4, 2, 1), None),
        ("cores", (64, 128, 256), None),
        ("resident_share", (0.4, 0.8), 1),
        ("launch_ns", (100.0, 0.0), None),
        ("launch_ns", (0.0, 100.0), 200),
    ],
)
def test_an_axis_is_continued_within_its_keys_range(key, values, expected):
    assert beyond(key, values) == expected
