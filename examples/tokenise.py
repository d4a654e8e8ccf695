"""Turns lines of text into the token ids that embed_text and generate read, or ids into text.

    tokenise.py sentence-transformers/all-MiniLM-L6-v2 < sentences.txt > ids.txt
    generate distilgpt2/model.onnx ids.txt | tokenise.py distilbert/distilgpt2 --decode

It needs the `tokenizers` package.
"""

import argparse
import io
import json
import re
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer


def load(name: str) -> Any:
    read = Tokenizer.from_file if Path(name).exists() else Tokenizer.from_pretrained
    # Some files ask for both. The programs pad for themselves, and refuse a text that is too long.
    settings = {**json.loads(read(name).to_str()), "padding": None, "truncation": None}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # new in 1.0


def decode(tokenizer: Any, line: str) -> str:
    ids = [int(word) for word in re.findall(r'[^\s,;\[\]"]+', line.partition("#")[0])]
    for one in ids:
        if one < 0 or tokenizer.id_to_token(one) is None:
            raise ValueError(f"{one} is no token of this tokeniser.")
    return str(tokenizer.decode(ids))


def convert(name: str, decodes: bool) -> None:
    tokenizer = load(name)
    for line in io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig"):
        text = line.rstrip("\n")
        if not text.strip():
            continue
        if decodes:
            print(decode(tokenizer, text))
        else:
            print(*tokenizer.encode(text).ids, " #", text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tokenizer", help="a tokenizer.json, or a model's name on Hugging Face")
    parser.add_argument("--decode", action="store_true", help="turn ids into text")
    arguments = parser.parse_args()
    try:
        convert(arguments.tokenizer, arguments.decode)
    except Exception as error:  # `tokenizers` raises plain exceptions
        sys.exit(f"tokenise.py: {error}")
