import random

import pytest

from tests.state.vector_collections import add_recordings, create_collection, erase_speakers
from voxsieve.state import name_index
from voxsieve.state.name_index import NameIndex


@pytest.mark.parametrize("max_recent_rows", [3, 1000])
def test_similar_names_equal_a_scan_of_the_enrolled_names(tmp_path, monkeypatch, max_recent_rows):
    monkeypatch.setattr(name_index, "_MAX_RECENT_ROWS", max_recent_rows)
    collection, rng, enrolled = create_collection(tmp_path), random.Random(0), set()
    index, names = NameIndex(collection), ["ann", "Ann", "ANN", "bo", "Bo", "cy"]
    for _ in range(40):
        if (name := rng.choice(names)) in enrolled:
            erase_speakers(collection, [name])
        else:
            add_recordings(collection, [name])
        enrolled ^= {name}
        expected = {
            query: sorted(other for other in enrolled - {query} if other.lower() == query.lower()) for query in names
        }
        assert index.find_similar_names(names) == expected
