import pytest

from toolbound import ConfigurationError, Rate, tool


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        *[(f"10/{unit}", Rate(10, 1)) for unit in ("s", "sec", "secs", "second", "Seconds")],
        *[(f"10/{unit}", Rate(10, 60)) for unit in ("m", "min", "mins", "minute", "minutes")],
        *[(f"10/{unit}", Rate(10, 3600)) for unit in ("h", "hr", "hrs", "hour", "hours")],
        *[(f"10/{unit}", Rate(10, 86400)) for unit in ("d", "day", "days")],
        ("3 per 0.5 s", Rate(3, 0.5)),
        ("3/hour per user", Rate(3, 3600, per_user=True)),
        ("3/2h/user", Rate(3, 7200, per_user=True)),
    ],
)
def test_a_rate_is_read_in_each_usual_spelling(text, rate):
    assert Rate.parse(text) == rate


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[(f"10/{unit}", f"unit '{unit}'") for unit in ("ms", "mo", "ds", "hs", "us", "month")],
        ("10/100ms per user", "unit 'ms'"),
        ("10/1.2.3s", "'1.2.3', which is not a number"),
        ("10/.s", "not a number"),
        ("10/0s", "positive period"),
        ("often", "reads like"),
    ],
)
def test_any_other_rate_is_refused_with_its_cause(text, cause):
    with pytest.raises(ConfigurationError, match=cause):
        tool.read(lambda: 1, name="look", rate=text)
