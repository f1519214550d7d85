import argparse
from collections import Counter
from pathlib import Path


def count(text, ignore_case):
    return Counter((text.lower() if ignore_case else text).split())


def main():
    parser = argparse.ArgumentParser(description="Count the words in a file.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--ignore-case", action="store_true")
    args = parser.parse_args()
    counts = count(args.file.read_text(), args.ignore_case)
    for word, number in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        print(number, word)


if __name__ == "__main__":
    main()
