"""`HashTable`, against a dictionary. spconv's CPU build raises on every insertion."""

import pytest
import torch

from compat.spconv.pytorch.hash import HashTable

CPU = torch.device("cpu")


@pytest.mark.parametrize("key_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("value_dtype", [torch.int32, torch.int64, torch.float32, torch.float64])
def test_it_acts_as_a_dictionary(key_dtype, value_dtype):
    table, expected = HashTable(CPU, key_dtype, value_dtype, max_size=4), {}
    limits = torch.iinfo(key_dtype)
    pool = torch.tensor([limits.min, limits.max, limits.max - 1, *range(-20, 20)], dtype=key_dtype)

    def draw(count):
        keys = pool[torch.randint(len(pool), (2 * count,))][::2]
        values = torch.randint(-99, 99, (count,)).to(value_dtype)
        return keys, values, list(zip(keys.tolist(), values.tolist(), strict=True))

    for count in (0, 1, 9, 0, 30, 30):
        keys, values, given = draw(count + 3)
        found, missing = table.query(keys, values)
        assert found is values
        assert found.tolist() == [expected.get(key, value) for key, value in given]
        assert missing.tolist() == [key not in expected for key, _ in given]

        keys, values, given = draw(count)
        assert table.insert_exist_keys(keys, values).tolist() == [
            k not in expected for k, _ in given
        ]
        expected |= {key: value for key, value in given if key in expected}

        keys, values, given = draw(count)
        table.insert(keys, values)
        expected |= given
        keys, values, size = table.items()
        assert list(zip(keys.tolist(), values.tolist(), strict=True)) == sorted(expected.items())
        assert (size.tolist(), keys.dtype, values.dtype) == (
            [len(expected)],
            key_dtype,
            value_dtype,
        )


def test_numbering_the_distinct_keys():
    table, keys = HashTable(CPU, torch.int64, torch.int32), torch.tensor([7, -2, 7, 2**40])
    table.insert(keys)
    assert table.assign_arange_().tolist() == [3]
    assert table.query(keys)[0].tolist() == [1, 0, 1, 2]
    assert [part.tolist() for part in table.items(2)] == [[-2, 7], [0, 1], [2]]


def test_bad_input_is_named():
    table, keys = HashTable(CPU, torch.int64, torch.float32), torch.arange(3)
    with pytest.raises(ValueError, match="key_dtype"):
        HashTable(CPU, torch.float32, torch.float32)
    with pytest.raises(TypeError, match="keys must have the table's"):
        table.insert(keys.int())
    with pytest.raises(ValueError, match=r"values must have shape \[3\]"):
        table.query(keys, torch.zeros(2))
    with pytest.raises(TypeError, match="integer values"):
        table.assign_arange_()
