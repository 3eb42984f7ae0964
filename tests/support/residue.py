"""Searches a store's bytes for erased data."""

import numpy as np


def count_fragments(data, fragments):
    """All fragments have 8 bytes. A table of their low 24 bits discards most offsets cheaply."""
    values, is_candidate = np.frombuffer(b"".join(fragments), "<u8"), np.zeros(1 << 24, bool)
    is_candidate[values & 0xFFFFFF] = True
    windows = np.ndarray(len(data) - 7, "<u8", data, strides=1)
    windows = windows[windows != 0]
    return np.isin(values, windows[is_candidate[windows & 0xFFFFFF]]).sum()
