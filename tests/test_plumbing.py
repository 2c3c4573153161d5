import pytest

from adaptive_nv.errors import InputError
from adaptive_nv.files import check_output, replacing
from adaptive_nv.units import parse_quantity


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        *[(text, "s", 5.4e-6) for text in ("5.4us", "5.4 µs", "5.4μs", "5.4e-6")],
        *[("2min", "s", 120), ("1.5h", "s", 5400), ("7d", "s", 604800), ("-0.8MHz", "Hz", -8e5)],
    ],
)
def test_quantities_as_people_type_them(text, unit, value):
    assert parse_quantity(text, unit) == pytest.approx(value)


@pytest.mark.parametrize("text", ["1,5MHz", "10us", "nan", "inf", "", "ten", "10mhz"])
def test_a_doubtful_frequency_is_refused(text):
    with pytest.raises(InputError):
        parse_quantity(text, "Hz")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    with replacing(path) as scratch:
        scratch.write_text("new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_an_output_may_not_replace_an_input(tmp_path):
    (path := tmp_path / "data.csv").touch()
    with pytest.raises(InputError, match="also an input"):
        check_output(path, tmp_path / "." / "data.csv")
