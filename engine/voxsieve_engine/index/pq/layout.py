"""Sizes that the index and its compiled code share."""

BLOCK_ROWS = 256  # The scan holds a byte for each of this many rows in registers.
TILE_ROWS = 8 * BLOCK_ROWS  # The same registers hold a bit for each of this many.
TILE_BLOCKS, TILE_WORDS = TILE_ROWS // BLOCK_ROWS, TILE_ROWS // 64
WINDOW_DIGITS = 4  # The binary digits of an estimate that a full scan keeps.
WINDOW_TOP = (1 << WINDOW_DIGITS) - 1  # It stands for all higher estimates too.
SQ4_STEP_BYTES = 4  # An SQ4 code ends with its quantisation step, as a float32.
BLOCK_WORDS = BLOCK_ROWS // 64
CENTROID_STEPS_PER_STD = 16  # A block's centroid has a byte for each axis.
