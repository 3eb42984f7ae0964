"""The functions that Python calls. Importing this module compiles them, or loads them from the cache."""

from voxsieve_engine.index.pq import search, sq4, tables
from voxsieve_engine.index.pq.jit import compile_entry_point

quantize_points = compile_entry_point(tables.quantize_points, "(f4[:,::1], i8[::1], f4[:,::1])")
write_sq4_codes = compile_entry_point(sq4.write_sq4_codes, "void(f4[:,::1], u1[::1], i8[::1], u1[:,::1])")
search_codes = compile_entry_point(
    search.search_codes,
    "(f4[:,::1], f4[:,::1], Tuple((i8[::1], f4[:,::1], f8)), Tuple((i1[:,::1], f4[::1], f4[::1], i8)),"
    " Tuple((f4[::1], u1[:,:,::1], u1[:,::1], i4[::1], i2[:,::1], f4[::1], i8[:,::1], i4[::1], i8[::1], i8)),"
    " UniTuple(f8, 4), i8[:,:,:,::1], i8)",
)
