python - <<'EOF'
from pathlib import Path

path = Path("wordcount.py")
parse = "    args = parser.parse_args()\n"
option = '    parser.add_argument("--top", type=int, metavar="N")\n'
guard = '    if args.top is not None and args.top < 1:\n        parser.error("--top must be at least 1")\n'
path.write_text(path.read_text().replace(parse, option + parse + guard).replace("item[0])):", "item[0]))[: args.top]:"))
EOF
echo '- `--top N`: show only the N most frequent words' >> README.md
