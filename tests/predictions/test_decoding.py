"""Bytes to text: Unicode is read as it was written, and anything else is refused with its line."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnli_bench

PIECES = ["#", "`", "%", "_", ",", "a b", "\x1b[31m", "dog", "0.25", "café", "£5", "“x”", "α", "猫", "😀"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=30).map("".join)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def text_in(content):
    Path("gold").write_bytes(content)
    return dnli_bench.load_gold("gold").test.texts[0][0]


@given(TEXTS, st.sampled_from(ENCODINGS))
def test_unicode_is_read_as_written(text, encoding):
    assert text_in(f'uid,text,yes,no\na,"{text}",2,1\n'.encode(encoding)) == text


def test_windows_1252_is_refused_with_its_line():
    with pytest.raises(dnli_bench.InputError, match=r"gold:3: .*UTF-8"):
        text_in("uid,text,yes,no\na,tea,2,1\nb,café,2,1\n".encode("cp1252"))


@pytest.mark.parametrize("content", [b"uid,e\na,1\n\0\0\0\0", b"uid,\x81\x8d"])
def test_what_is_no_text_is_refused(content):
    with pytest.raises(dnli_bench.InputError, match="UTF-8"):
        text_in(content)
