"""Bytes to text: how a file looks never decides its encoding."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dnli_bench.io.errors import InputError, Problems
from dnli_bench.io.sources import source_from

PIECES = ["#", "`", "%", "_", ",", " ", "\n", "\x1b[31m", "dog", "0.25", "BMI", "café", "£5", "“x”", "α", "猫", "😀"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=30).map("".join).filter(lambda text: "```" not in text)


def read(data):
    return source_from("file", data, Problems())


@settings(max_examples=300)
@given(TEXTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
@example("# `large` for ChaosNLI-α alone\nmodel = 1", "utf-8")
@example("größe,résumé\ndog,猫,dog,dog\n猫,dog,0.5,0.5\n", "utf-8")
def test_unicode_is_read_as_written(text, encoding):
    assert read(text.encode(encoding)).text == text


@given(TEXTS, st.sampled_from(["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]))
def test_without_a_mark_the_first_letters_show_the_byte_order(text, encoding):
    assert read(f"uid,{text}".encode(encoding)).text == f"uid,{text}"


@pytest.mark.parametrize("text", ["“uid”,“e”\n£5\n", "“uid”,“e”\n£55\n", "é", "#,%e\ncafé,1\n"])
def test_what_is_not_unicode_is_windows_1252(text):
    source = read(text.encode("cp1252"))
    assert (source.text, source.encoding) == (text, "cp1252")


@pytest.mark.parametrize("data", ["前提,假设\n".encode("utf-16-le"), b"uid,e\na,1\n\0\0\0\0", b"uid,\x81\x8d"])
def test_anything_else_is_refused(data):
    with pytest.raises(InputError, match="Save it as JSON Lines or CSV, in UTF-8"):
        read(data)
