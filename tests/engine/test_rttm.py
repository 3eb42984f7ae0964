from hypothesis import given
from hypothesis import strategies as st

from voxsieve_engine.formats.rttm import assign_file_ids


def test_an_id_is_the_stem_unless_stems_collide():
    paths = ["x/a b.wav", "/2023/news.mp3", "2024/news.mp3", "c.wav#t=1.5,2", "d.wav", "d.mp3", "d-2.wav"]
    assert assign_file_ids(paths) == ["a_b", "2023_news", "2024_news", "c", "d", "d-3", "d-2"]


@given(st.lists(st.text("a _-2/.\n\u3000", max_size=4)))
def test_ids_are_distinct_fields(paths):
    assert len(set(" ".join(assign_file_ids(paths)).split())) == len(paths)
