"""Correct the pre-tokenizer name in a GGUF file that Ollama converted.

Ollama writes "default" for a pre-tokenizer that it does not know. Text is then split unlike in training
(" -la" becomes " ", "-", "la"), and the model cannot copy a line of code without adding spaces to it.
"""

from __future__ import annotations

import json
import shutil
import struct
from pathlib import Path
from typing import BinaryIO

__all__ = ["copy_with_pre_tokenizer", "pre_tokenizer_of"]

STRING, ARRAY = 8, 9
SCALAR_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
# llama.cpp's names for the steps that a tokenizer.json lists.
KNOWN_STEPS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}


def pre_tokenizer_of(tokenizer_json: Path) -> str | None:
    """llama.cpp's name for a model's pre-tokenizer, if it is one that Ollama does not recognise."""
    whole = json.loads(tokenizer_json.read_bytes()).get("pre_tokenizer") or {}
    steps = whole.get("pretokenizers", [whole])
    if all(step.get("use_regex", True) and step.get("individual_digits", True) for step in steps):
        return KNOWN_STEPS.get(tuple(step.get("type") for step in steps))
    return None


def read_number(file: BinaryIO, layout: str) -> int:
    return int(struct.unpack(layout, file.read(struct.calcsize(layout)))[0])


def read_value(file: BinaryIO, kind: int) -> bytes:
    """The bytes of a string or a number. An array is passed over."""
    if kind == ARRAY:
        item_kind, count = read_number(file, "<I"), read_number(file, "<Q")
        for _ in range(count):
            read_value(file, item_kind)
        return b""
    return file.read(read_number(file, "<Q") if kind == STRING else SCALAR_SIZES[kind])


def copy_with_pre_tokenizer(source: Path, target: Path, name: str) -> bool:
    """Copy a GGUF file with `name` in place of "default". If it has another, returns False and does not."""
    with source.open("rb") as file:
        file.seek(8)  # The magic and the version.
        tensors, settings = read_number(file, "<Q"), read_number(file, "<Q")
        values, ends = {}, {}
        for _ in range(settings):
            key = read_value(file, STRING)
            values[key], ends[key] = read_value(file, read_number(file, "<I")), file.tell()
        if values.get(b"tokenizer.ggml.pre") != b"default":
            return False
        for _ in range(tensors):
            read_value(file, STRING)
            file.seek(8 * read_number(file, "<I") + 12, 1)  # Its dimensions, type and offset.
        size, end = file.tell(), ends[b"tokenizer.ggml.pre"]
        file.seek(0)
        old = file.read(size)
        header = old[: end - len("default") - 8] + struct.pack("<Q", len(name)) + name.encode() + old[end:]
        alignment = int.from_bytes(values.get(b"general.alignment", b""), "little") or 32
        file.seek(-size % alignment, 1)
        with target.open("wb") as copy:
            copy.write(header + bytes(-len(header) % alignment))
            shutil.copyfileobj(file, copy)
    return True
