from batchadmin.spill import DiskDict

# The second is the first's bytes in UTF-8, each read as a character.
KEYS = ["é", "Ã©", "a", "A", "a\0", "a\0b", "\udc80", "", "1", "01", "1.0", "漢"]


def test_any_two_different_texts_are_different_keys():
    with DiskDict[int]() as entries:
        for number, key in enumerate(KEYS):
            assert entries.missing_among([key]) == {key}
            entries.update({key: number})
        expected = {key: number for number, key in enumerate(KEYS)}
        assert list(entries.pages()) == [expected]
        assert entries.among(KEYS) == {key: entries.get(key) for key in KEYS} == expected

        entries.discard(KEYS[::2])
        assert entries.missing_among(KEYS) == set(KEYS[::2])
        entries.add_new(KEYS, -1)
        assert entries.among(KEYS) == expected | dict.fromkeys(KEYS[::2], -1)
