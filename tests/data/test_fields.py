import collections
import itertools

import numpy as np
import pyarrow as pa
import pytest

from gainjax import UserError
from gainjax.data import fields, vocabulary
from gainjax.data.fields import Calendar, Categorical, LogSquared, MultiValued, Quantiles, Ranked, Scaled
from gainjax.data.text import BadValueError, seconds
from gainjax.data.vocabulary import fingerprints, frequent_tokens


def encoded(spec, training, scoring):
    learned = spec.learn([(spec.parse(pa.array(training)), np.ones(len(training), int))])
    ids, values = spec.coder(learned).encode(spec.parse(pa.array(scoring)))
    return ids.squeeze().tolist(), values


def test_ids_that_look_alike_stay_distinct():
    values = ["007", "07", "7", "9223372036854775809", "9223372036854775810", "12e34567", "99e99999", "5", "4294967301"]
    values += ["NA", "null", "__OOV__", "", "a", "A", "7.00"]
    assert sorted(encoded(Categorical("a"), values, values)[0]) == list(range(1, len(values) + 1))


def test_marks_of_the_saving_program_do_not_make_a_new_id():
    assert encoded(Categorical("a"), ["42", "42", "true"], ["42.0", " 42 ", "TRUE", "True"])[0] == [1, 1, 2, 2]
    assert encoded(Categorical("a"), ["caf\u00e9"], ["cafe\u0301", "caf\u00e9", "cafe"])[0] == [1, 1, 0]


def test_unseen_rare_and_optionally_blank_values_are_unknown():
    assert encoded(Categorical("a"), list("12356"), list("047"))[0] == [0, 0, 0]
    assert encoded(Categorical("a", min_count=2), list("abbccc"), list("abc"))[0] == [0, 2, 1]
    assert encoded(Categorical("a", blank_is_unknown=True), ["", "", "a"], ["", "a"])[0] == [0, 1]


def plain_fingerprint(token):
    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    data = token.encode()
    words = [int.from_bytes(data[at : at + 8].rjust(8, b"\0"), "little") for at in range(0, len(data), 8)]
    result = mix(len(data) + 1)
    for word in words[:8]:
        result = mix(result ^ word)
    rest = [mix(word ^ mix(64 + 8 * index)) for index, word in enumerate(words[8:])]
    return mix((result + sum(rest)) % 2**64) if rest else result


def test_fingerprints_and_buckets_equal_a_plain_reference():
    rng = np.random.default_rng(0)
    tokens = ["".join(rng.choice(list("ab\0é"), length)) for length in [*range(100), 5000]]
    expected = [plain_fingerprint(token) for token in tokens]
    assert fingerprints(pa.array(tokens)).tolist() == expected
    assert fingerprints(pa.array(tokens, pa.large_string())[7:]).tolist() == expected[7:]
    assert encoded(Categorical("a", buckets=1000), ["x"], ["42"])[0] == plain_fingerprint("42") % 1000 + 1


@pytest.mark.parametrize("seed", range(5))
def test_counting_in_parts_equals_a_counter(monkeypatch, seed):
    monkeypatch.setattr(vocabulary, "MERGE_AT", 20)
    tokens = np.random.default_rng(seed).zipf(1.3, 2000).astype(str)
    counts = collections.Counter(tokens.tolist())

    def counted(parts):
        return frequent_tokens(((pa.array(part), np.ones(len(part), int)) for part in np.array_split(tokens, parts)), 3)

    assert counted(40) == counted(1)
    assert [counts[token] for token in counted(40).to_pylist()] == sorted(
        (n for n in counts.values() if n >= 3), reverse=True
    )


def test_lists_keep_their_last_members_and_average_them():
    spec = MultiValued("a", limit=3, separator="^")
    assert spec.parse(pa.array(["a^b^c^d^e", "", "^a^^ b^"])).to_pylist() == [["c", "d", "e"], [], ["a", "b"]]
    ids, values = encoded(spec, ["a^b", "a"], ["b^new", "", "a"])
    assert ids == [[2, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert values.tolist() == [[0.5, 0.5, 0], [0, 0, 0], [1, 0, 0]]


def test_log_squared_buckets():
    raw = pa.array(["-1", "0", "2", "3", "100", "1382.0", "", "NaN"])
    assert LogSquared("a", fill=0).parse(raw).to_pylist() == ["-1", "0", "2", "1", "21", "52", "0", "0"]
    assert LogSquared("a").parse(raw).to_pylist()[-2:] == ["", ""]


def test_quantile_buckets():
    training = [str(value) for value in range(1, 101)]
    assert encoded(Quantiles("a", bins=4), training, ["-5", "25", "26", "75.5", "1e9", "", "NA"])[0] == [
        1,
        1,
        2,
        4,
        4,
        0,
        0,
    ]
    assert encoded(Quantiles("a"), ["3", "3"], ["2", "3", "4"])[0] == [1, 1, 1]


def test_quantiles_of_many_numbers_are_close(monkeypatch):
    monkeypatch.setattr(fields, "SKETCH_SIZE", 1000)
    parts = np.sort(np.random.default_rng(0).random(20_000)).reshape(10, -1)
    edges = Quantiles("a", bins=4).learn((part, np.ones(len(part))) for part in parts)
    np.testing.assert_allclose(edges, np.quantile(parts, [0.25, 0.5, 0.75]), atol=0.005)


def test_scaled_numbers_are_standardised_clipped_and_never_nan():
    ids, values = encoded(Scaled("a"), ["-1", "3", "", "1e39"], ["1", "3", "1e30", "", "NaN", "1e39", "-inf"])
    assert (ids, values.ravel().tolist()) == ([1, 1, 1, 0, 0, 0, 0], [0, 1, 1, 1, 1, 1, 1])
    for training in (["5", "5"], ["", ""]):
        assert encoded(Scaled("a"), training, ["5", "7"])[1].ravel().tolist() == [0, 0]


@pytest.mark.parametrize("value", ["1,5", "1 000", "$3"])
def test_a_number_in_doubt_is_refused(value):
    with pytest.raises(BadValueError) as caught:
        Scaled("a").parse(pa.array(["1", "2", "3", value, "4"]))
    assert caught.value.index == 3


def test_calendar_parts():
    stamps = pa.array(["14102100", "14102523", "14102612", ""])  # a Tuesday, a Saturday and a Sunday
    parts = {
        p: Calendar(p, part=p, format="%y%m%d%H").parse(stamps).to_pylist() for p in ("hour", "weekday", "weekend")
    }
    assert parts == {
        "hour": ["0", "23", "12", ""],
        "weekday": ["2", "6", "0", ""],
        "weekend": ["false", "true", "true", ""],
    }
    with pytest.raises(BadValueError):
        Calendar("a", part="hour", format="%y%m%d%H").parse(pa.array(["14132100"]))


def test_spellings_of_one_moment():
    iso = pa.array(["1970-01-02", "1970-01-02 00:00:00", "1970-01-02T00:00:00.000Z", "1970-01-02T02:00+02:00"])
    assert seconds(iso, "").tolist() == [86_400] * 4
    assert seconds(pa.array(["86400000"]), "unix_ms") == seconds(pa.array(["02/01/1970"]), "%d/%m/%Y") == 86_400
    with pytest.raises(BadValueError):
        seconds(pa.array(["02/01/1970"]), "")


def test_ranked_numbers_are_standardised_mid_ranks():
    spec = Ranked("x")
    coder = spec.coder(spec.learn([(np.array([0.0, 10.0, 1e9]), np.array([2, 1, 1]))]))
    ids, values = coder.encode(np.array([-5, 0, 5, 10, 1e9, np.nan]))
    ranks = np.array([-0.25, -0.25, -0.0625, 0.125, 0.375]) / np.sqrt((2 * 0.25**2 + 0.125**2 + 0.375**2) / 4)
    np.testing.assert_allclose(values[:, 0], [*ranks, 1])
    assert ids[:, 0].tolist() == [1, 1, 1, 1, 1, 0]


def test_too_large_a_vocabulary_is_refused_before_the_rest_is_read(monkeypatch):
    monkeypatch.setattr("gainjax.data.vocabulary.MERGE_AT", 10)
    monkeypatch.setattr("gainjax.data.vocabulary.MOST_TOKENS", 100)
    endless = ((pa.array([str(number)]), np.ones(1, int)) for number in itertools.count())
    with pytest.raises(UserError, match="over 100 distinct"):
        Categorical("a").learn(endless)
