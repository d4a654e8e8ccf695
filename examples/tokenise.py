"""Turns lines of text into the token ids that embed_text and generate read, or ids into text.

    tokenise.py sentence-transformers/all-MiniLM-L6-v2 < sentences.txt > ids.txt
    generate distilgpt2.onnx ids.txt | tokenise.py distilbert/distilgpt2 --decode

It needs the `tokenizers` package.
"""

import argparse
import io
import sys
from pathlib import Path

from tokenizers import Tokenizer


def convert(name: str, decodes: bool) -> None:
    tokenizer = Tokenizer.from_file(name) if Path(name).exists() else Tokenizer.from_pretrained(name)
    # Some files ask for both. The programs pad for themselves, and refuse a text that is too long.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    for line in io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig"):
        text = line.rstrip("\n")
        if not text.strip():
            continue
        if decodes:
            print(tokenizer.decode([int(word) for word in text.partition("#")[0].split()]))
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
