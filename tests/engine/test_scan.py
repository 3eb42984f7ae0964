"""The compiled scan against NumPy, on each instruction set."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers.arm64 import install_arm64_python

ROOT = Path(__file__).parents[2]
AVX512_SHUFFLE = "llvm.x86.avx512.pshuf.b.512"
# As Intel's manual defines VPSHUFB, each 16-byte lane of a wide register is shuffled on its own, as by SSSE3's PSHUFB.
AVX512_EMULATION_SCRIPT = f"""
from voxsieve_engine.index.pq import simd

def emit_emulated_call(builder, name, result, *arguments, emit_call=simd.emit_call):
    if name != "{AVX512_SHUFFLE}":
        return emit_call(builder, name, result, *arguments)
    assert [str(item) for item in (result, *(argument.type for argument in arguments))] == ["<64 x i8>"] * 3
    lanes = []
    for start in range(0, 64, 16):
        table, codes = (simd.select_lanes(builder, argument, range(start, start + 16)) for argument in arguments)
        lanes.append(emit_call(builder, "llvm.x86.ssse3.pshuf.b.128", table.type, table, codes))
    low, high = (simd.select_lanes(builder, lanes[index], range(32), lanes[index + 1]) for index in (0, 2))
    return simd.select_lanes(builder, low, range(64), high)

simd.emit_call, simd.select_shuffle = emit_emulated_call, lambda: ("{AVX512_SHUFFLE}", 64)
"""
AVX512_ASSEMBLY_SCRIPT = """
import re, numba
from voxsieve_engine.index.pq import scan

@numba.njit("(u1[:,:,::1], i8[::1], i8[::1], u1[:,:,::1], i8[::1], i8[:,:,:,::1])")
def run_scan(codes, blocks, query_masks, tables, bases, windows):
    scan.scan_blocks(codes, blocks, query_masks, tables, bases, windows)

print(*set(re.findall(r"vpshufb.*%(.mm)\\d+$", run_scan.inspect_asm(run_scan.signatures[0]), re.MULTILINE)))
"""
CHECK_SCRIPT = """
import numba, numpy as np
from voxsieve_engine.index.pq import scan, simd, sq4

@numba.njit
def run_kernels(codes, blocks, query_masks, tiles, tables, bases, windows, row_bits, rotated, sq4_codes):
    scan.scan_blocks(codes, blocks, query_masks, tables, bases, windows)
    rows = scan.find_rows_in_range(windows[2], row_bits, len(tiles), len(tiles) + 7)
    query = sq4.prepare_sq4_query(rotated, sq4_codes.shape[1])
    count = scan.count_rows_at_least(windows[2], tiles, row_bits, len(tiles))
    return rows, count, sq4.score_sq4_codes(query, sq4_codes, rows)[0]

rng = np.random.default_rng(0)
codes, tables = rng.integers(256, size=(32, 5, 256), dtype="u1"), rng.integers(24, size=(3, 10, 16), dtype="u1")
tables[:, :2, :2] = 127
bases, windows, is_eligible = np.array([0, 30, 27]), np.ones((3, 2, 4, 32), "i8"), rng.random(4096) < 0.9
rotated, sq4_codes = rng.standard_normal(248, "f"), rng.integers(256, size=(4096, 128), dtype="u1")
sq4_codes.view("f")[:, -1] = steps = rng.uniform(0.5, 2, 4096)
row_bits = np.packbits(is_eligible, bitorder="little").view("i8").reshape(2, 32)
# Each query scans 16 blocks, which it shares with two, one or none of the others.
blocks, query_masks = rng.permutation(32)[:28], rng.permutation(np.repeat([1, 2, 3, 4, 5, 6, 7], 4))
arguments = blocks, query_masks, np.arange(2), tables, bases, windows, row_bits, rotated, sq4_codes
rows, count, scores = run_kernels(codes, *arguments)

nibbles = np.stack([codes & 15, codes >> 4], axis=2).reshape(32, 10, 256).transpose(1, 0, 2)
sums = 255 - tables[:, np.arange(10)[:, None, None], nibbles].sum(axis=1, dtype=int)
sums = np.array([sums[query, blocks[query_masks >> query & 1 == 1]].ravel() for query in range(3)])
expected = (sums // 4 - bases[:, None]).clip(0, 15)
digits = np.unpackbits(windows.view("u1"), axis=-1, bitorder="little")
np.testing.assert_array_equal((digits << np.arange(4)[:, None]).sum(axis=2).reshape(3, -1), expected)
assert sums.min() < 0 and len(np.unique(expected[2])) == 16
np.testing.assert_array_equal(rows, np.flatnonzero(is_eligible & (expected[2] >= 2) & (expected[2] < 9)))
assert count == np.count_nonzero(is_eligible & (expected[2] >= 2))
levels = np.stack([sq4_codes[rows, :124] & 15, sq4_codes[rows, :124] >> 4], axis=2).reshape(-1, 248) - 7.5
np.testing.assert_allclose(scores / steps[rows], levels @ rotated, atol=3)  # The scores' deviation is about 70.
print(simd.select_shuffle()[0])
"""
requires_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction sets are x86's")


def run_check(command, script=CHECK_SCRIPT, **variables):
    """Return the script's output, which for `CHECK_SCRIPT` is the shuffle that the scan used."""
    environment = os.environ | variables
    result = subprocess.run([*command, "-c", script], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@requires_x86
@pytest.mark.parametrize(
    ("features", "shuffle"),
    [
        ("+avx2", "llvm.x86.avx2.pshuf.b"),
        pytest.param("", "None", marks=pytest.mark.slow),
        pytest.param("+avx512bw", AVX512_SHUFFLE, marks=pytest.mark.slow),
    ],
)
def test_the_scan_equals_plain_lookups_on_x86(features, shuffle):
    from numba.core.codegen import get_host_cpu_features

    if features not in get_host_cpu_features():
        pytest.skip(f"this processor lacks {features}")
    assert run_check([sys.executable], NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features) == shuffle


@requires_x86
@pytest.mark.slow
def test_the_avx512_scan_equals_plain_lookups_with_its_shuffle_emulated():
    assert run_check([sys.executable], AVX512_EMULATION_SCRIPT + CHECK_SCRIPT) == AVX512_SHUFFLE


@requires_x86
@pytest.mark.slow
@pytest.mark.parametrize("cpu_name", ["skylake-avx512", "znver4"])  # LLVM prefers 256-bit vectors on the first.
def test_the_avx512_scan_compiles_to_512_bit_shuffles(cpu_name):
    variables = {"NUMBA_CPU_NAME": cpu_name, "NUMBA_CPU_FEATURES": "+avx512bw"}
    assert "zmm" in run_check([sys.executable], AVX512_ASSEMBLY_SCRIPT, **variables).split()


@pytest.mark.slow
def test_the_scan_equals_plain_lookups_with_neon():
    command, site_directory = install_arm64_python()
    path = f"{site_directory}{os.pathsep}{ROOT / 'engine'}"
    # With no listed features, as LLVM reports on some systems.
    shuffle = run_check(command, PYTHONPATH=path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert shuffle == "llvm.aarch64.neon.tbl1.v16i8"
